"""From a selection to scores: a store, published results or both, and the groups of algorithms."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tab_bench.data.common import select_names
from tab_bench.data.metric_choice import KINDS
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import list_tasks
from tab_bench.errors import InputError, about, count, some
from tab_bench.scores.provenance import UNKNOWN_MACHINE
from tab_bench.scores.scores import Scores, tied, tolerance
from tab_bench.scores.selection import Selection
from tab_bench.scores.store_scores import load_store_scores
from tab_bench.store.store import Store


def load_scores(index: Store, selection: Selection, with_times: bool = False) -> Scores:
    if not selection.best_of:
        return _load(index, selection, with_times)
    scores = _load(index, replace(selection, without=None), with_times)  # a group may stand for what is left out
    algs, excluded = scores.names, selection.excluded(scores.names)
    usual = [name for name in algs if name not in excluded and name not in scores.combined]
    for name, members in selection.best_of.items():
        with about(f"the group {name}"):
            scores = scores.joined(
                _group(scores.only(select_names("algorithm", members, algs) if members else usual), name)
            )
    return replace(scores.only({*scores.names} - {*excluded}), excluded=excluded)


def _load(index: Store, selection: Selection, with_times: bool) -> Scores:
    if selection.results is None:
        index.paths.require()
        return load_store_scores(index, selection, with_times)
    from tab_bench.scores.published import load_published

    scores = load_published(selection)
    return _with_stored(scores, index, selection, with_times) if selection.with_algs else scores


def _with_stored(published: Scores, index: Store, selection: Selection, with_times: bool) -> Scores:
    """Keep the published tasks that the stored algorithms were run on, with all their published splits."""
    from tab_models.metrics import task_type_of

    theirs = _published_names(index.paths.require(), published)
    known = {
        facts.kind: facts.metric
        for facts in published.tasks.values()
        if facts.kind in KINDS and facts.metric != "error"
    }
    ours = Selection(
        tasks=list(theirs),
        algs=selection.with_algs,
        metric=selection.metric or known or None,
        **{name: getattr(selection, name) for name in ("tags", "n_folds", "n_splits", "split_type", "part", "models")},
    )
    stored = load_store_scores(index, ours, with_times)
    for task, facts in stored.tasks.items():
        metric = published.tasks[theirs[task]].metric
        if metric != facts.metric and metric != "error" and (task_type_of(metric) or not selection.metric):
            raise InputError(f"{theirs[task]} is published with {metric}, so it cannot be ranked by {facts.metric}.")
    renamed = Scores.empty(stored.names, [(theirs[task], split) for task, split in stored.cells], published.tasks)
    places = renamed.positions(stored.names, [(theirs[task], split) for task, split in stored.cells])
    renamed.results[np.ix_(*places)], renamed.warnings = stored.results, stored.warnings
    for name in stored.names:
        renamed.gaps[name] = Counter({(theirs[t], why): n for (t, why), n in stored.gaps[name].items()})
        renamed.cut_short[name] = Counter({theirs[t]: n for t, n in stored.cut_short[name].items()})
    renamed.combined = stored.combined
    scores = published.on_tasks({task for task, _ in renamed.cells}).joined(renamed)
    scores.tasks = {
        theirs[task]: facts._replace(last_place=published.tasks[theirs[task]].last_place)
        for task, facts in stored.tasks.items()
    }
    scores.provenance = replace(stored.provenance, times=f"as published, and {stored.provenance.times}")
    scores.provenance.machines[UNKNOWN_MACHINE] |= set(published.names)
    n_others = len(published.tasks) - len(scores.tasks)
    if n_others:
        scores.notes.append(f"Left out {count(n_others, 'published task')} without results of {some(stored.names)}.")
    scores.warnings.append(
        f"Equal splits could not be checked: {some(stored.names)} ran here, and the others are published results. "
        "Tasks are matched by name and splits by number, and the metric and the target's scale must agree."
    )
    return scores


def _published_names(paths: Paths, published: Scores) -> dict[str, str]:
    """Map stored tasks to published ones, by `source/name` or by the name alone."""
    names: dict[str, list[str]] = {}
    for task in list_tasks(paths):
        name = next((spelling for spelling in (str(task), task.task_name) if spelling in published.tasks), None)
        if name:
            names.setdefault(name, []).append(str(task))
    for name, tasks in names.items():
        if len(tasks) > 1:
            raise InputError(f"the published task {name} could be {' or '.join(tasks)}. Write its source in the CSV.")
    if not names:
        raise InputError(f"the store has none of the published tasks ({some(list(published.tasks))}).")
    return {tasks[0]: name for name, tasks in names.items()}


def _group(scores: Scores, name: str) -> Scores:
    """On each split, take the member with the least validation error."""
    members = scores.results
    is_usable = ~np.isnan(members["val"]) & ~np.isnan(members["error"])
    if not is_usable.any():
        raise InputError("its members have no validation errors to choose by.")
    val = np.where(is_usable, members["val"].clip(max=np.finfo(float).max), np.inf)
    best = tied(val, tolerance(val)).argmin(axis=0)
    group, has_one = Scores.empty([name], scores.cells, scores.tasks), is_usable.any(axis=0)
    row = group.results[0]
    row[has_one] = members[best, np.arange(len(best))][has_one]
    row["seconds"] = np.where(is_usable, members["seconds"], 0).sum(axis=0)
    row["failed"], group.groups = ~has_one & members["failed"].any(axis=0), [name]
    chosen = {cell: scores.blocks.get(scores.names[i], {}) for cell, i in zip(scores.cells, best, strict=True)}
    group.blocks[name] = {cell: blocks[cell] for cell, blocks in chosen.items() if cell in blocks}
    return group
