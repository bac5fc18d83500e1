"""What a ranking knows about a stored task: its sizes, how it was split, and what is doubtful about it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tab_bench.data.common import ABX, SplitType
from tab_bench.data.paths import Paths
from tab_bench.data.task_files import read_findings
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import some
from tab_bench.run.config import RunConfig
from tab_bench.scores.selection import TaskFacts
from tab_models.data.splits import TEST, TRAIN
from tab_models.metrics.weighting import effective_share

_MOST_SPLITS_BY_ROWS = 2  # so few say too little about their own spread
_IGNORED = {
    SplitType.DEFAULT: "the given test rows, and trains on them",
    SplitType.TIME: "the order in time, and trains on later rows than it tests",
    SplitType.GROUP: "the groups, and trains on the same ones that it tests",
}


def sizes_of(info: TaskInfo) -> TaskFacts:
    n_numeric, n_categorical = (info.tensor_infos[name].get_n_features() for name in ("x_cont", "x_cat"))
    return TaskFacts(
        kind=info.kind,
        n_rows=info.n_samples,
        n_features=n_numeric + n_categorical,
        n_categorical=n_categorical,
        n_classes=info.get_n_classes(),
    )


def stored_facts(paths: Paths, info: TaskInfo, metric: str, split_type: str, protocol: Mapping[str, Any]) -> TaskFacts:
    """`protocol` is that of the results. It is empty for pytabkit's."""
    facts = sizes_of(info)._replace(metric=metric, split_type=split_type)
    if info.kind == ABX:
        return facts
    n_trainval, n_test = _split_sizes(paths, info, split_type, protocol)
    # A flexible model's luck with a few large groups outweighs that of the test rows. So for groups the ratio is to
    # the training rows alone, which is Nadeau and Bengio's own, and more cautious.
    n_learned = n_trainval * (RunConfig.train_fraction if split_type == SplitType.GROUP else 1)
    is_drawn = split_type not in (SplitType.DEFAULT, SplitType.TIME)
    leaks = [found.message for found in read_findings(paths.tasks_task(info.task_desc)) if found.check == "leak"]
    ignores_split = split_type == SplitType.RANDOM and info.default_split_type != SplitType.RANDOM
    return facts._replace(
        n_test=n_test * _effective_share(paths, info),
        test_ratio=n_test / n_learned if is_drawn else None,
        n_groups=info.guides[split_type]["n"] if split_type == SplitType.GROUP else None,
        ignored_split=info.default_split_type if ignores_split else "",
        leak=leaks[0] if leaks else "",
    )


def is_judged_by_rows(facts: TaskFacts, n_splits: int) -> bool:
    """Tell whether the luck of the sample must be read from the test rows, since the splits cannot show it."""
    return facts.kind != ABX and (facts.test_ratio is None or n_splits <= _MOST_SPLITS_BY_ROWS)


def caveats(facts: Mapping[str, TaskFacts], tasks: Iterable[str]) -> list[str]:
    """Return why the errors on these tasks may be far too low. Every output says that first."""
    found, tasks = [], list(tasks)
    for split_type, ignored in _IGNORED.items():
        ignoring = [task for task in tasks if facts[task].ignored_split == split_type]
        if ignoring:
            found.append(
                f"The random split of {some(ignoring)} ignores {ignored}. So these errors may be far too low. "
                f"Run and rank the {split_type}."
            )
    return found + [f"{task} has a leak: {facts[task].leak}" for task in tasks if facts[task].leak]


def _effective_share(paths: Paths, info: TaskInfo) -> float:
    """Uneven weights leave an error as unsure as a smaller share of equal rows would."""
    if not info.has_weights:
        return 1
    return effective_share(info.load_task(paths, with_names=False).ds.weights)


def _split_sizes(paths: Paths, info: TaskInfo, split_type: str, protocol: Mapping[str, Any]) -> tuple[float, float]:
    """Return about how many rows a split learns from, and how many it tests."""
    n_rows = info.n_samples
    if split_type == SplitType.DEFAULT and info.default_split_idx is not None:
        return info.default_split_idx, n_rows - info.default_split_idx
    if split_type == SplitType.OFFICIAL:
        first = info.load_task(paths, with_names=False).ds.guides[split_type][0]
        return int(np.count_nonzero(first == TRAIN)), int(np.count_nonzero(first == TEST))
    # pytabkit does not store the fraction that it used.
    n_trainval = protocol.get("trainval_fraction", RunConfig.trainval_fraction) * n_rows
    if split_type == SplitType.GROUP:  # at least one group is tested
        n_trainval = min(n_trainval, n_rows - n_rows / info.guides[split_type]["n"])
    elif split_type == SplitType.RANDOM:
        n_trainval = min(n_trainval, protocol.get("max_trainval_samples") or info.max_n_trainval or math.inf)
    return n_trainval, protocol.get("max_test_samples", n_rows - n_trainval)
