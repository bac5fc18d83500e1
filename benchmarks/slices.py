"""Does the report take noise for a weak slice, and does it find a real one?

    python benchmarks/slices.py [--trials 400] [--rows 300 2000]

Each trial draws a table and the predictions of two equally good models on three overlapping splits. No column bears on
their losses, unless a weakness is planted: then the first model is poor where `region` is `north`.
"""

import argparse
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tab_bench.ranking.slices import Findings, find_slices
from tab_bench.scores.predictions import Predicted
from tab_models.data.data import DictDataset, Table, TensorInfo
from tab_models.data.schema import LABELS, PROBABILITIES
from tab_models.data.splits import GROUP, TIME

CASES = ("binary", "rare class", "ten classes", "labels", "regression", "heavy tails", "weights", "groups", "time")
PLANTED = ("region", "= north")
_CLASS_SHARES = {"binary": [0.6, 0.4], "labels": [0.6, 0.4], "rare class": [0.97, 0.03], "ten classes": [0.1] * 10}
_N_GROUPS, _N_SPLITS = 40, 3
_MEMORY = 0.02  # in time: the share of the rows over which a spell of luck fades


def trial(case: str, n_rows: int, seed: int, *, is_planted: bool = False, is_declared: bool = True) -> Findings:
    """Without `is_declared`, the task is not told of its groups or times."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(_N_GROUPS, n_rows, p=rng.dirichlet(np.full(_N_GROUPS, 2)))

    def shared() -> np.ndarray:
        """Draw normal numbers that the rows of one group, or of one time, have in common."""
        if case == "time":
            kept = 1 - 1 / (_MEMORY * n_rows)
            return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=2 * n_rows))[n_rows:]
        return rng.normal(size=_N_GROUPS)[groups] if case == "groups" else rng.normal(size=n_rows)

    table = pd.DataFrame({f"x{j}": shared() if j % 2 else rng.lognormal(size=n_rows) for j in range(8)})
    table.loc[rng.random(n_rows) < 0.1, "x0"] = np.nan
    table["region"] = rng.choice(["north", "east", "south", "west", "abroad"], n_rows)
    table["shop"] = rng.zipf(1.5, n_rows).astype(str)
    table["when"] = pd.date_range("2024-01-01", "2025-01-01", periods=n_rows)
    is_weak = is_planted & (table["region"] == "north").to_numpy()

    shares = _CLASS_SHARES.get(case, [])
    y: np.ndarray = rng.choice(len(shares), n_rows, p=shares) if shares else rng.normal(size=n_rows)
    ds = DictDataset({"y": y}, {"y": TensorInfo(cat_sizes=[len(shares)])}, table=Table.of(table))
    if case == "weights":
        ds.weights = rng.lognormal(size=n_rows)
    if is_declared:
        ds.guides = {"groups": {GROUP: groups}, "time": {TIME: np.arange(n_rows)}}.get(case, {})

    def noise() -> np.ndarray:
        size = (n_rows, len(shares) or 1)
        if case in ("groups", "time"):
            return rng.normal(size=size) * np.exp(0.5 * shared())[:, None]
        return rng.standard_t(2.5, size) if case == "heavy tails" else rng.normal(size=size)

    of_rows = noise()  # what neither model can know
    splits = [rng.permutation(n_rows)[: int(0.7 * n_rows)] for _ in range(_N_SPLITS)]

    def predictions(is_poor: np.ndarray) -> list[Predicted]:
        errors = 0.8 * of_rows + 0.6 * noise()
        if shares:
            values = np.log(shares) + np.where(is_poor, 0, 2)[:, None] * np.eye(len(shares))[y] + errors
        else:
            values = y[:, None] + np.where(is_poor, 2, 1)[:, None] * errors
        output = LABELS if case == "labels" else PROBABILITIES
        return [Predicted(rows, values[rows] + rng.normal(0, 0.1, values[rows].shape), output) for rows in splits]

    return find_slices(ds, predictions(is_weak), predictions(np.zeros(n_rows, bool)))


def share_with_findings(trials: Iterable[Findings]) -> float:
    return float(np.mean([bool(found.worst or found.lost) for found in trials]))


def names_the_planted(found: Findings) -> tuple[bool, bool]:
    """Tell whether it is the first finding among the worst slices, and among the lost ones."""
    worst, lost = ([(one.column, one.condition) for one in slices[:1]] for slices in (found.worst, found.lost))
    return worst == [PLANTED], lost == [PLANTED]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 2000])
    args = parser.parse_args()
    print(f"{'':<12}{'rows':>6}{'any finding (at most 5 %)':>28}{'planted: worst':>17}{'lost':>7}")
    for n_rows in args.rows:
        for case in CASES:
            by_luck = share_with_findings(trial(case, n_rows, seed) for seed in range(args.trials))
            planted = [trial(case, n_rows, seed, is_planted=True) for seed in range(args.trials // 4)]
            worst, lost = np.mean(list(map(names_the_planted, planted)), axis=0)
            print(f"{case:<12}{n_rows:>6}{by_luck:>28.1%}{worst:>17.0%}{lost:>7.0%}", flush=True)


if __name__ == "__main__":
    main()
