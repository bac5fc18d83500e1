"""Whether the members of a selection or ensemble will have what it needs, before anything runs."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tab_bench.data.paths import PREDICTION_FILES
from tab_bench.errors import InputError
from tab_bench.fileio.packed import canonical
from tab_bench.run.combining import Combining
from tab_bench.run.derived import Select
from tab_bench.run.jobs import Job, JobGroup
from tab_bench.store.index import ResultIndex
from tab_bench.store.keys import ResultKey
from tab_bench.store.origin import differences
from tab_bench.store.result_manager import read_predictions
from tab_bench.store.state.failures import failure_path
from tab_bench.store.stored import StoredResult


@dataclass(frozen=True)
class Members:
    """The store, and what the same run has planned so far."""

    index: ResultIndex
    job_for: Callable[[ResultKey], Job | None]
    declines: Callable[[ResultKey], bool]  # an algorithm of this run that cannot do the task

    def will_change(self, group: JobGroup, key: ResultKey) -> bool:
        return any(map(self.job_for, group.kind.inputs(key)))

    def require_ready(self, group: JobGroup, key: ResultKey) -> None:
        assert isinstance(group.kind, Combining)
        for member in group.kind.inputs(key):
            name, job = member.series.alg, self.job_for(member)
            where = f"split {key.split} of {key.series.task} ({key.series.n_cv}-fold, {key.series.split_type})"
            if job or self._stored(member):
                if changes := self._protocol_changes(member, group):
                    raise InputError(f"its member {name} has another protocol on {where} ({', '.join(changes)}).")
                is_select, metric = isinstance(group.kind.rule, Select), group.config.val_metric_for(group.info)
                if not ((is_select and self._has_metric(member, metric)) or self._keeps_predictions(member)):
                    raise InputError(
                        f"its member {name} keeps {f'no {metric} and ' * is_select}no predictions for {where}. "
                        "Run that with save_y_pred (and --rerun)."
                    )
            elif not (self.declines(member) or failure_path(self.index.paths, member).exists()):
                raise InputError(
                    f"its member {name} has no result for {where}. "
                    "Run that first, or choose the folds and splits that it has."
                )

    def _protocol_changes(self, member: ResultKey, group: JobGroup) -> list[str]:
        """A member's own validation metric, and refits that are not used, make no difference."""
        if job := self.job_for(member):
            theirs = job.group.record["protocol"]
        elif (result := self._stored(member)) and result.origin:
            theirs = json.loads(result.origin.protocol)
        else:
            return []
        ignored = ("val_metric",) if group.config.n_refit else ("val_metric", "n_refit")
        sides = ({k: v for k, v in side.items() if k not in ignored} for side in (theirs, group.record["protocol"]))
        return differences(*map(canonical, sides))

    def _stored(self, key: ResultKey) -> StoredResult | None:
        return self.index.usable(key.series).get(key.split)

    def _has_metric(self, key: ResultKey, metric: str) -> bool:
        if job := self.job_for(key):
            if sources := _copied_from(job):
                return all(self._has_metric(source, metric) for source in sources)
            return metric in job.group.config.metrics_for(job.group.info)
        return not (result := self._stored(key)) or any(value_key[4] == metric for value_key in result.layout)

    def _keeps_predictions(self, key: ResultKey) -> bool:
        if job := self.job_for(key):
            return job.group.config.save_y_pred and all(map(self._keeps_predictions, _copied_from(job)))
        folder = key.folder(self.index.paths)
        return (
            not self._stored(key)
            or (folder / PREDICTION_FILES["cv"]).exists()
            or read_predictions(folder, "cv") is not None
        )


def _copied_from(job: Job) -> list[ResultKey]:
    """A selection has only what the member has that it picks."""
    kind = job.group.kind
    return kind.inputs(job.key) if isinstance(kind, Combining) and isinstance(kind.rule, Select) else []
