import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.splits import GROUP, TIME, GuidedSplitter, Splitter, argsort, randperm


def dataset(n, n_classes):
    y = np.random.default_rng(n).integers(0, n_classes or 99, n)
    return DictDataset({"y": y}, {"y": TensorInfo(cat_sizes=[n_classes])})


def test_the_shuffle_is_torchs():
    assert randperm(10, 0).tolist() == [4, 1, 7, 5, 3, 9, 0, 8, 6, 2]


@given(st.lists(st.integers(0, 4), max_size=200))
def test_the_unstable_sort_sorts(keys):
    order = argsort(np.array(keys, dtype=int))
    assert sorted(order) == list(range(len(keys)))
    assert [keys[i] for i in order] == sorted(keys)


@given(st.integers(20, 300), st.integers(1, 5), st.sampled_from([0, 2, 5]), st.integers(0, 50))
def test_every_fold_partitions_the_rows(n, n_cv, n_classes, index):
    split = Splitter.random(n, n_cv=n_cv, n_refit=2).split(dataset(n, n_classes), index)
    for fold in split.folds:
        assert sorted([*fold.train, *fold.val, *split.test]) == list(range(n))
    assert sorted([*split.refits[0].train, *split.test]) == list(range(n))
    validated = np.concatenate([fold.val for fold in split.folds])
    assert len(set(validated)) == len(validated)
    assert len({fold.seed for fold in [*split.folds, *split.refits]}) == n_cv + 2


def test_folds_are_stratified():
    ds = dataset(500, 3)
    counts = [np.bincount(ds.y[fold.val, 0]) for fold in Splitter.random(500, n_cv=5).split(ds, 0).folds]
    assert np.ptp(counts, axis=0).max() <= 1


def test_rows_beyond_the_cap_go_to_the_test_set():
    ds = dataset(100, 0)
    capped = Splitter.random(100, max_trainval_samples=40).split(ds, 0)
    assert (len(capped.folds[0].train), len(capped.folds[0].val), len(capped.test)) == (30, 10, 60)
    both = Splitter.random(100, max_trainval_samples=40, max_test_samples=7).split(ds, 0)
    assert both.test.tolist() == capped.test[:7].tolist()


def test_the_default_split_tests_on_the_last_rows():
    assert Splitter.default(60, 45).split(dataset(60, 0), 3).test.tolist() == list(range(45, 60))


@pytest.mark.parametrize(
    ("guide", "n_cv", "sizes"),
    [
        (GROUP, 1, [(120, 40)]),
        (TIME, 1, [(120, 40)]),
        (GROUP, 4, [(120, 40)] * 4),
        (TIME, 3, [(40, 40), (80, 40), (120, 40)]),
    ],
)
def test_groups_and_times_are_cut_by_the_fractions_and_anew_for_each_split(guide, n_cv, sizes):
    ds = dataset(200, 0)
    ds.guides[guide] = np.arange(200) // 2
    first, second = (GuidedSplitter(guide=guide, n_cv=n_cv).split(ds, index) for index in (0, 1))
    assert [(len(fold.train), len(fold.val)) for fold in first.folds] == sizes
    assert set(first.test) != set(second.test)
