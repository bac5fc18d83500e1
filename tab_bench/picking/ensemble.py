"""The ensemble of what `pick` has tried."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tab_bench.errors import ConfigDriftError
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.picking.field import Candidate
from tab_bench.picking.trials import Trial, Trials
from tab_bench.ranking.row_errors import RowError
from tab_bench.run.algorithms import AlgWrapper
from tab_bench.run.derived import Ensemble
from tab_bench.run.task_execution import TabBenchJobManager
from tab_bench.scores.task_facts import blocks_of
from tab_bench.store.results import read_other
from tab_models.ensembling import as_averaged, greedy_weights, weighted_mean
from tab_models.metrics.measure import at_rows
from tab_models.metrics.weighting import of_rows

_STEPS = 25


class Winner(NamedTuple):
    trial: Trial
    shares: dict[str, float]  # of an ensemble's members, the largest first


def best_or_ensemble(trials: Trials, members: Sequence[Trial]) -> Winner:
    """Return the ensemble of these members if its validation error is the least, and else the best single model."""
    best = Winner(trials.ranked[0], {})
    ensemble = _stored_ensemble(trials, members) if len(members) > 1 else None
    if ensemble is None or ensemble.val.value >= best.trial.val.value:
        return best
    weights = read_other(trials.key(ensemble.name).folder(trials.paths))["cv"]["fit_params"]["alg_weights"]
    shares = {trial.name: weight / sum(weights) for trial, weight in zip(members, weights, strict=True) if weight}
    if len(shares) == 1:  # it differs from that member by rounding alone
        return best
    # Its stored time counts the unused members too.
    fit_seconds = sum(trial.fit_seconds for trial in members if trial.name in shares)
    trial = ensemble._replace(val=_fair_error(trials, members), fit_seconds=fit_seconds)
    return Winner(trial, {name: shares[name] for name in sorted(shares, key=shares.__getitem__, reverse=True)})


def _stored_ensemble(trials: Trials, members: Sequence[Trial]) -> Trial | None:
    """Run its job, under a name that no other set of members has."""
    names = [trial.name for trial in members]
    name = f"ensemble-{digest(canonical([names, str(trials.metric)]).encode())[:6]}"
    wrapper = AlgWrapper(Ensemble(names, _STEPS))
    manager = TabBenchJobManager(trials.paths)
    add = partial(manager.add_jobs, [trials.info], replace(trials.config, val_metric=trials.metric), name, wrapper)
    try:
        add()
    except ConfigDriftError:  # it was made for other rows, or by another version of the user's metric
        add(rerun=True)
    if manager.run_jobs(workers=0, progress=False).failed:
        return None
    return trials.read(Candidate(name, wrapper, name))


def _fair_error(trials: Trials, members: Sequence[Trial]) -> RowError:
    """An ensemble looks too good on the rows that chose its weights. So each half gets the weights of the other."""
    ds = trials.predictions.ds
    on_val = {trial.name: trials.held_out(trial).val for trial in members}
    val = on_val[members[0].name]
    is_odd = blocks_of(ds, val.rows) % 2 == 1
    if is_odd.all() or not is_odd.any():  # one group has no halves
        return members[0].val
    values = val.values.copy()
    for chooses in (is_odd, ~is_odd):
        rows = val.rows[chooses]
        averaged = [as_averaged(member.values[chooses], ds.task_type) for member in on_val.values()]
        metric = at_rows(trials.metric, ds, rows)
        counts = greedy_weights(averaged, ds.y[rows], metric, ds.task_type, _STEPS, of_rows(ds.weights, rows))
        weights = {name: count for name, count in zip(on_val, counts, strict=True) if count}
        mean = weighted_mean(weights, lambda name: on_val[name].values, ds.task_type)
        values[~chooses] = mean[~chooses]
    return RowError.of(ds, val._replace(values=values), trials.metric)
