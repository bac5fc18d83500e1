import math

import numpy as np
import pandas as pd
import pytest

import tab_bench


def results(n_tasks=20, n_splits=10, **errors):
    """Each method's error is a number, or a function of the task and the split."""
    rows = [
        (name, f"t{task}", split, error(task, split) if callable(error) else error, 2.0)
        for name, error in errors.items()
        for task in range(n_tasks)
        for split in range(n_splits)
    ]
    return pd.DataFrame(rows, columns=["method", "task", "split", "error", "fit_s"])


def alternating(task, split):
    return 0.49 if (task + split) % 2 else 0.51


def test_the_command_gives_a_verdict_on_each_opponent_and_writes_nothing(bench):
    results(mine=0.5, weak=0.9, strong=0.1, twin=0.5).to_csv(bench.folder / "r.csv", index=False)
    found = {outcome["against"]: outcome for outcome in bench.json("race", "mine", "--from", "r.csv")}
    assert {name: outcome["verdict"] for name, outcome in found.items()} == {
        "strong": "worse",
        "twin": "undecided",
        "weak": "better",
    }
    weak, twin = found["weak"], found["twin"]
    assert 0 < weak["low"] < weak["high"] == 1
    assert weak["wins"] == weak["cells_used"] < 20  # it takes wins on 10 different tasks
    assert (weak["seconds_used"], weak["seconds_saved"]) == (2 * weak["cells_used"], 400 - 2 * weak["cells_used"])
    assert (twin["cells_used"], twin["cells_total"], twin["low"], twin["high"]) == (200, 200, 0, 0)
    text = bench.cli("race", "mine", "--from", "r.csv", "--against", "tw*").stdout
    assert "is at most 5 %, however often the race looked; this is no claim about other data sets." in text
    assert "tie exactly" in text
    assert not bench.store.exists()


def test_a_margin_ends_a_close_race():
    frame = results(mine=0.5, other=alternating)
    verdict = tab_bench.race("mine", results=frame, margin=0.3)["other"]
    assert verdict.verdict == "equivalent"
    assert -0.3 <= verdict.low < 0 < verdict.high <= 0.3
    assert verdict.cells_used < 150


@pytest.mark.parametrize(("budget", "n_cells"), [(7, 7), ("7", 7), ("10%", 20), ("0.1%", 1), ("9s", 5), ("1m", 30)])
def test_a_budget_ends_a_race_with_the_interval_so_far(budget, n_cells):
    race = tab_bench.race("mine", results=results(mine=0.5, other=alternating), budget=budget)
    assert (race["other"].verdict, race["other"].cells_used) == ("undecided", n_cells)
    assert -1 <= race["other"].low < 0 < race["other"].high <= 1
    assert "The budget ran out" in str(race)


def test_the_log_ratio_weighs_the_size_of_a_gap_up_to_the_clip():
    frame = results(mine=1.0, other=lambda task, split: 0.5 if split < 3 else math.exp(0.02))
    by_wins = tab_bench.race("mine", results=frame)  # it wins most cells, yet has the higher errors
    assert (by_wins["other"].verdict, by_wins["other"].low > 0) == ("undecided", True)
    assert "other has the lower errors" in str(by_wins)
    verdict = tab_bench.race("mine", results=frame, score="log-ratio")["other"]
    assert verdict.verdict == "worse"
    assert verdict.low <= 0.7 * 0.02 - 0.3 * 0.2 <= verdict.high
    assert tab_bench.race("mine", results=frame, score="log-ratio", clip=0.02)["other"].low > 0
    assert tab_bench.race("mine", results=results(mine=0.0, other=0.01), score="log-ratio")["other"].verdict == "better"


def test_each_task_counts_equally():
    frame = results(3, 40, mine=0.5, other=lambda task, split: 0.1 if task else 0.9)
    frame = frame[(frame["task"] == "t0") | (frame["split"] == 0)]
    for seed in range(5):
        assert tab_bench.race("mine", results=frame, seed=seed, alpha=1e-6)["other"].high < 0


def test_family_wise_shares_alpha_among_the_opponents():
    frame = results(mine=0.5, **dict.fromkeys("abcde", 0.9))
    together = tab_bench.race("mine", results=frame, family_wise=True)
    assert together["a"] == tab_bench.race("mine", "a", results=frame, alpha=0.01)["a"]
    assert together["a"].cells_used > tab_bench.race("mine", results=frame)["a"].cells_used
    assert "any verdict" in together.guarantee


def test_a_failure_loses_and_absent_results_are_named():
    frame = results(mine=lambda task, split: np.nan if task < 18 else 0.1, other=0.9)
    verdict = tab_bench.race("mine", results=frame)["other"]
    assert (verdict.verdict, verdict.failures) == ("worse", verdict.losses)
    assert tab_bench.race("other", results=frame)["mine"].verdict == "better"
    race = tab_bench.race("mine", results=frame.dropna())
    assert (race["other"].verdict, race["other"].cells_total) == ("better", 20)
    assert "Results of mine are absent" in race.warnings[0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("mien", "The nearest is 'mine'"),
        ("mine --against mine", "an opponent other than itself"),
        ("mine --alpha 5", "between 0 and 1"),
        ("mine --margin 1", "the margin must be from 0 to below 1"),
        ("mine --margin nan", "the margin must be"),
        ("mine --margin 0.3 --score log-ratio", "below 0.2"),
        ("mine --clip 1", "goes with --score log-ratio"),
        ("mine --score win", "The nearest is 'wins'"),
        ("mine --budget 0", "such as 50, 10% or 2h"),
        ("mine --budget 0.5", "such as 50, 10% or 2h"),
        ("mine --budget soon", "such as 50, 10% or 2h"),
        ("mine --folds 3", "does not go with --from"),
        ("mine --rerun", "does not go with --from"),
    ],
)
def test_bad_options_are_refused(bench, args, message):
    results(2, 2, mine=0.5, other=0.9).to_csv(bench.folder / "r.csv", index=False)
    assert message in bench.refused("race", *args.split(), "--from", "r.csv")
