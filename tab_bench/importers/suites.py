"""The known benchmark suites, by the names of their collections."""

from typing import NamedTuple

from tab_bench.importers.openml import Steps


class Suite(NamedTuple):
    source: str
    openml_suites: tuple[int, ...] = ()
    steps: Steps | None = None
    uci_ids: tuple[int, ...] = ()


_EXCLUDED_CLASS = (
    *("kr-vs-kp", "wilt", "ozone-level-8hr", "first-order-theorem-proving", "GesturePhaseSegmentationProcessed"),
    *("PhishingWebsites", "wine-quality-white", "nomao", "bank-marketing", "adult"),
)
_EXCLUDED_REG = (
    *("wine_quality", "abalone", "OnlineNewsPopularity", "Brazilian_houses", "physiochemical_protein"),
    *("naval_propulsion_plant", "superconductivity", "white_wine", "red_wine", "grid_stability"),
)
UCI_SETS = {
    1: "Abalone",
    9: "Auto MPG",
    15: "Breast Cancer Wisconsin (Original)",
    17: "Breast Cancer Wisconsin (Diagnostic)",
    19: "Car Evaluation",
    53: "Iris",
    59: "Letter Recognition",
    73: "Mushroom",
    94: "Spambase",
    109: "Wine",
    144: "Statlog (German Credit Data)",
    159: "MAGIC Gamma Telescope",
    165: "Concrete Compressive Strength",
    291: "Airfoil Self-Noise",
    294: "Combined Cycle Power Plant",
    602: "Dry Bean",
}
# Those with steps have pytabkit's sources, rows and names, so that its published results apply to them.
SUITES = {
    "openml-cc18": Suite("openml", (99,)),
    "openml-ctr23": Suite("openml", (353,)),
    "amlb-class": Suite("openml", (271,)),
    "amlb-reg": Suite("openml", (269,)),
    "tabarena": Suite("openml", (457,)),
    "grinsztajn-class": Suite("grinsztajn-class", (334, 337), Steps(max_n_trainval=13_333)),
    "grinsztajn-reg": Suite("grinsztajn-reg", (335, 336), Steps(max_n_trainval=13_333)),
    "meta-test-class": Suite(
        "openml-class",
        (271,),
        Steps(
            excluded_names=_EXCLUDED_CLASS,
            max_rows_by_name={"dionis": 100_000},
            min_rows=1000,
            max_one_hot_width=10_000,
        ),
    ),
    "meta-test-reg": Suite(
        "openml-reg",
        (269, 353),
        Steps(
            replaced_tasks={361254: 361011},
            excluded_names=_EXCLUDED_REG,
            standardise=True,
            min_rows=1000,
            max_one_hot_width=10_000,
        ),
    ),
    "uci": Suite("uci", uci_ids=tuple(UCI_SETS)),
}
