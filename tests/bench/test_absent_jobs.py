"""Only a job that ran can lose, and an interrupted run is no smaller one."""

from dataclasses import dataclass

import numpy as np
import pytest

import tab_bench
from tab_bench import Select
from tab_models.alg_interfaces.alg_interfaces import AlgInterface

QUIETLY = {"workers": 0, "progress": False}
FITS = []


@dataclass(frozen=True)
class Troubled(AlgInterface):
    """Predicts well, but raises `trouble` in the fits with these numbers."""

    trouble: str = "ConnectionError"
    when: tuple = ()

    def fit(self, train, val, ctx):
        FITS.append(None)
        if len(FITS) in self.when:
            raise {"ConnectionError": ConnectionError, "KeyboardInterrupt": KeyboardInterrupt}[self.trouble]
        return self

    def predict(self, x):
        return np.outer(x.x_cont[:, 0], [0, 1])


@pytest.fixture
def store(bench):
    FITS.clear()
    bench.add()
    tab_bench.benchmark(["constant"], n_splits=12, store=bench.store, **QUIETLY)
    return bench.store


def test_paused_jobs_are_absent_also_for_a_selection_of_them(store):
    algs = {"mine": Troubled(when=tuple(range(3, 8))), "pick": Select("mine")}
    tab_bench.benchmark(algs, n_splits=12, store=store, **QUIETLY)
    board = tab_bench.leaderboard(store)
    assert board.incomplete == dict.fromkeys(algs, "lacks 10 of 12 results: 5 failed, 5 not tried")
    for name in algs:
        found = tab_bench.compare(name, "constant", store)
        assert (found.split_wins, found.split_losses) == (2, 5)
    assert tab_bench.race("mine", "constant", store=store, **QUIETLY)["constant"].cells_total == 7


def test_jobs_that_fit_no_machine_lose_nothing(bench, store):
    tab_bench.benchmark(["linear"], n_splits=4, store=store, **QUIETLY)
    bench.cli("run", "--algs", "linear", "--splits", 12, "--threads", 999, code=1)
    found = tab_bench.compare("linear", "constant", store)
    assert (found.verdict, found.split_wins, found.split_losses) == ("better", 4, 0)
    assert tab_bench.leaderboard(store).incomplete == {"linear": "lacks 8 of 12 results: 8 not tried"}
    raced = bench.cli("race", "knn", "--against", "constant", "--threads", 999, code=1).stdout
    assert all(text in raced for text in ("none: undecided", "0-0-0", "A job could not run"))


def test_an_interrupted_run_shows_as_unfinished_until_it_or_a_smaller_one_ends(bench):
    FITS.clear()
    bench.add(), bench.add("u")
    algs = {"mine": Troubled("KeyboardInterrupt", when=(4,))}
    with pytest.raises(KeyboardInterrupt):
        tab_bench.benchmark(algs, n_splits=10, store=bench.store, **QUIETLY)
    assert tab_bench.leaderboard(bench.store).incomplete == {"mine": "lacks 17 of 20 results: 17 in an unfinished run"}
    assert "17 of 20" in " ".join(tab_bench.leaderboard(bench.store, missing="pairs").warnings)
    bench.cli("algs", "rename", "mine", "ours")
    assert [bench.json("status")[key] for key in ("done", "unfinished")] == [3, 17]
    board = tab_bench.benchmark({"ours": algs["mine"]}, n_splits=3, store=bench.store, **QUIETLY)
    assert (board.incomplete, bench.json("status")["unfinished"]) == ({}, 0)
    assert not tab_bench.leaderboard(bench.store).incomplete
