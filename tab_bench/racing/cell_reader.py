"""Both results on a cell of a live race, with what a verdict needs to know about them."""

import json
from collections import Counter
from functools import cache

from tab_bench.data.common import ABX, ABX_METRIC
from tab_bench.data.metric_choice import MetricOption
from tab_bench.racing.entrants import Entrants
from tab_bench.racing.evidence import Counted, Result
from tab_bench.racing.results import TEST_ERROR, StoredResults
from tab_bench.run.config import chosen_metrics
from tab_bench.scores.scores import Cell
from tab_bench.scores.selection import TaskFacts
from tab_bench.scores.stored_errors import default_metric
from tab_bench.scores.task_facts import RowBlocks, is_judged_by_rows, stored_facts
from tab_bench.store.keys import ResultKey


class CellReader:
    def __init__(self, entrants: Entrants, stored: StoredResults, metric: MetricOption) -> None:
        """A stored result that lacks a chosen metric is refused here, before any job."""
        self._entrants, self._stored = entrants, stored
        self._chosen = chosen_metrics(metric) | {ABX: ABX_METRIC}
        self._n_splits = Counter(task for task, _ in entrants.keys[entrants.challenger])
        self._facts, self._row_blocks = cache(self._read_facts), cache(self._open_row_blocks)
        self.notes: dict[str, None] = {}  # why the usual metric gave way
        for name in (entrants.challenger, *entrants.opponents):
            for (task, _), key in entrants.keys[name].items():
                stored.error(key, self._metric(task, [key]))

    def keys(self, opponent: str, cell: Cell) -> tuple[ResultKey, ResultKey]:
        return self._entrants.keys[self._entrants.challenger][cell], self._entrants.keys[opponent][cell]

    def read(self, opponent: str, cell: Cell) -> Counted:
        task, keys = cell[0], self.keys(opponent, cell)
        origins = [result.origin for result in map(self._stored.result, keys) if result and result.origin]
        protocol = origins[0].protocol if origins else "{}"
        facts = self._facts(task, self._metric(task, list(keys)), keys[0].series.split_type, protocol)
        challenger, opponent_result = (self._result(key, task, facts) for key in keys)
        return Counted(challenger._replace(seconds=self._stored.seconds(keys[0])), opponent_result, facts)

    def _metric(self, task: str, keys: list[ResultKey]) -> str:
        kind = self._entrants.infos[task].kind
        if self._chosen[kind]:
            return self._chosen[kind]
        results = {key.series.alg: self._stored.result(key) for key in keys}
        metric, note = default_metric(kind, {alg: [result.shape] for alg, result in results.items() if result})
        if note:
            self.notes[note] = None
        return metric

    def _result(self, key: ResultKey, task: str, facts: TaskFacts) -> Result:
        info, error = self._entrants.infos[task], self._stored.error(key, facts.metric)
        if not info.task_kind.has_splits:
            return Result(error, errors_without=info.task_kind.errors_without(info, key.folder(self._stored.paths)))
        result = self._stored.result(key)
        if result is None or not is_judged_by_rows(facts, self._n_splits[task]):
            return Result(error)
        return Result(
            error, blocks=self._row_blocks(task, facts.split_type).read(key, result, TEST_ERROR, facts.metric)
        )

    def _read_facts(self, task: str, metric: str, split_type: str, protocol: str) -> TaskFacts:
        return stored_facts(self._stored.paths, self._entrants.infos[task], metric, split_type, json.loads(protocol))

    def _open_row_blocks(self, task: str, split_type: str) -> RowBlocks:
        return RowBlocks(self._stored.paths, self._entrants.infos[task], split_type)
