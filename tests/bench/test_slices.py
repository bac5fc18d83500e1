"""Slices against a known truth: a short, seeded version of benchmarks/slices.py, and single cases."""

import re

import numpy as np
import pandas as pd
import pytest
import slices as simulation

from tab_bench.ranking.slices import find_slices
from tab_bench.ranking.slicing import cuts_of
from tab_bench.scores.predictions import Predicted
from tab_models.data.data import DictDataset, Table, TensorInfo


def task(table, y, n_classes=0, **kwargs):
    return DictDataset({"y": y}, {"y": TensorInfo(cat_sizes=[n_classes])}, table=Table.of(table), **kwargs)


def predicted(values):
    return Predicted(np.arange(len(values)), np.reshape(values, (len(values), -1)), "probabilities")


def named(column):
    """Each slice's rows, by its condition."""
    found = {text: cut.codes == code for cut in cuts_of(column) for code, text in enumerate(cut.conditions)}
    return {text: rows for text, rows in found.items() if rows.any()}


def test_luck_rarely_gives_a_finding():
    trials = [simulation.trial(case, 500, seed) for case in simulation.CASES for seed in range(8)]
    assert min(found.n_slices for found in trials) > 30
    assert simulation.share_with_findings(trials) <= 0.05


@pytest.mark.parametrize("case", ["groups", "time"])
def test_rows_that_share_their_luck_count_as_one(case):
    undeclared, declared = (
        simulation.share_with_findings(simulation.trial(case, 3000, seed, is_declared=told) for seed in range(8))
        for told in (False, True)
    )
    assert (undeclared > 0.5, declared) == (True, 0)


@pytest.mark.parametrize("case", [case for case in simulation.CASES if case != "rare class"])
def test_a_planted_weakness_is_found_and_named(case):
    assert simulation.names_the_planted(simulation.trial(case, 3000, 0, is_planted=True)) == (True, True)


def test_a_row_counts_once_and_by_its_weight():
    rng = np.random.default_rng(0)
    is_new, weights = np.arange(600) < 200, rng.choice([0.0, 1, 2], 600)
    errors = rng.normal(size=600) * (1 + 2 * is_new)
    ds = task(pd.DataFrame({"new": is_new}), np.zeros(600), weights=weights)
    (once,) = find_slices(ds, [predicted(errors)]).worst
    assert (once.column, once.condition, once.n_rows) == ("new", "= True", np.count_nonzero(weights[is_new]))
    expected = [np.average(np.abs(errors[rows]), weights=weights[rows]) for rows in (is_new, ~is_new)]
    assert [once.loss, once.other_loss] == pytest.approx(expected)
    assert once.low < 2 * np.sqrt(2 / np.pi) < once.high
    (often,) = find_slices(ds, [predicted(errors)] * 4 + [predicted(errors[:300])]).worst
    assert often[2:7] == pytest.approx(once[2:7])


def test_a_gap_from_the_mix_of_classes_is_told_as_that():
    rng = np.random.default_rng(0)
    is_risky = np.arange(1000) < 300
    y = rng.random(1000) < np.where(is_risky, 0.5, 0.05)
    constant = predicted(np.log(np.tile([0.8, 0.2], (1000, 1))))
    findings = find_slices(task(pd.DataFrame({"risky": is_risky}), y, 2), [constant], [constant])
    (found,) = findings.worst
    assert (found.gap_by_classes, findings.lost) == (pytest.approx(found.gap), [])


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=500) * 1e-7,
        1.7e9 + np.random.default_rng(0).random(500),
        np.append(np.zeros(450), np.arange(50.0)),
        np.append(np.full(450, 99), np.arange(50)),
        np.append(np.arange(-20, 20) / 10, [np.inf, -np.inf]),
    ],
)
def test_a_range_holds_just_the_rows_that_it_names(values):
    found = named(pd.Series(values))
    assert len(found) > 1
    assert (sum(found.values()) == 1).all()
    for condition, rows in found.items():
        low, high = re.fullmatch(r"(?:> (\S+))?(?: and )?(?:≤ (\S+))?", condition.replace(",", "")).groups()
        is_above = values > float(low) if low else True
        assert (rows == is_above & (values <= float(high or "inf"))).all()


def test_times_are_sliced_on_their_own_clock():
    times = pd.Series(pd.date_range("2024-01-01", periods=2400, freq="h", tz="Asia/Tokyo")).shift(1)
    found = named(times)
    assert np.flatnonzero(found["is missing"]).tolist() == [0]
    assert (found["≤ 2024-01-20"] == (times < "2024-01-21")).all()
    assert (found["is a Sunday"] == (times.dt.day_name() == "Sunday")).all()
    assert (found["is in February"] == (times.dt.month == 2)).all()
    assert (found["is from 3:00 to 5:59"] == times.dt.hour.isin([3, 4, 5])).all()


@pytest.mark.parametrize("dtype", ["Float64", "boolean", "str", "category", "datetime64[s]", "timedelta64[s]"])
def test_an_empty_column_has_only_its_missing_values(dtype):
    assert list(named(pd.Series([None] * 50, dtype=dtype))) == ["is missing"]
