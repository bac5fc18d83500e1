"""Are races right, and what do they save? Give `errors`, `replay` or `live`. The last two need ../shared."""

import sys
import tempfile
import time
from pathlib import Path

import race_cases
from timing import print_machine

import tab_bench
from tab_bench.cli.main import main
from tab_bench.formatting.tables import text_table
from tab_bench.scores.published import load_published
from tab_bench.scores.selection import Selection

DATA = Path(__file__).parents[2] / "shared/data"
N_ORDERS, N_REPLAYS, MARGIN = 4000, 30, 0.2


def errors() -> None:
    rows = [["Case", "False verdicts", "Interval missed", "t-test"]]
    for name, case in race_cases.ties(6).items():
        races, alarms = race_cases.verdicts(case, N_ORDERS), race_cases.t_test_alarms(case, N_ORDERS)
        shares = (races["verdict"] != "undecided").mean(), races["missed"].mean(), alarms
        rows.append([f"Tie: {name}", *(f"{share:.2%}" for share in shares)])
    for name, case in race_cases.just_outside(MARGIN, 12).items():
        races = race_cases.verdicts(case, N_ORDERS, MARGIN)
        shares = (races["verdict"] == "equivalent").mean(), (races["verdict"] == "worse").mean(), races["missed"].mean()
        rows.append([f"Gap {case.mean:.3f}: {name}", f"{shares[0]:.2%} + {shares[1]:.2%}", f"{shares[2]:.2%}", "-"])
    print(text_table(rows), f"\nAllowed, with the simulation's error: {race_cases.allowed(0.05, N_ORDERS):.2%}")


def replay() -> None:
    rows = [["Suite", "Wrong", "Undecided", "Cells, median", "mean", "Fit time, median", "mean"]]
    for suite in ("tabarena_prep", "amlb_2022"):
        scores = load_published(Selection(results=DATA / "results/real_results.csv.gz", suite=suite))
        races = race_cases.replays(scores, N_REPLAYS)
        costs = races[["cells", "time"]].agg(["median", "mean"]).T.to_numpy().ravel()
        shares = [f"{share:.2%}" for share in (races["undecided"].mean(), *costs)]
        rows.append([suite, f"{races['wrong'].sum()} of {len(races):,}", *shares])
    print(text_table(rows))


def live() -> None:
    """Neither has any result at the start. The full run does the rest, so the two times add up to its own."""
    with tempfile.TemporaryDirectory() as store:
        main(["import", "index", str(DATA / "tabular/index.csv"), "--store", store])
        start = time.perf_counter()
        race = tab_bench.race("hist-gbt", "rf", n_splits=10, store=store)
        raced = time.perf_counter() - start
        board = tab_bench.benchmark(["hist-gbt", "rf"], n_splits=10, store=store)
        whole = time.perf_counter() - start
    print(f"{race}\n\nThe full run's mean score: {2 * board.win_rates().loc['hist-gbt', 'rf'] - 1:+.3f}")
    print(f"The race took {raced:.0f} s of the full run's {whole:.0f} s: {raced / whole:.1%}")
    print_machine()


if __name__ == "__main__":
    {"errors": errors, "replay": replay, "live": live}[sys.argv[1]]()
