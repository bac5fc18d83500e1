"""Jobs that time a model, for `times/`."""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tab_bench.data.paths import TIMES_FILE
from tab_bench.fileio.yaml_files import dump_yaml
from tab_bench.run.jobs import Job
from tab_bench.run.kinds.tabular import Fitting
from tab_models.alg_interfaces.alg_interfaces import scratch_in, time_model
from tab_models.data.data import DictDataset

_MOST_SECONDS_TO_REPEAT = 60


@dataclass(frozen=True)
class Timing(Fitting):
    def evaluate(self, job: Job, table: Callable[[], DictDataset]) -> tuple[dict[str, bytes], dict[str, Any]]:
        ds = table()
        split = job.recipe.config.splitter_for(job.recipe.info).split(ds, job.split)
        seconds_to_repeat = min(_MOST_SECONDS_TO_REPEAT, (job.recipe.limits.seconds or math.inf) / 3)
        for _ in range(2):  # a model may import a library inside `fit`, which only its first fit pays for
            imported, start = set(sys.modules), time.perf_counter()
            with tempfile.TemporaryDirectory() as empty, scratch_in(Path(empty)):  # a checkpoint would shorten the fit
                fit_time, predict_time = time_model(self.model, ds, split, self.context(job))
            if imported.issuperset(sys.modules) or time.perf_counter() - start > seconds_to_repeat:
                break
        return {TIMES_FILE: dump_yaml({"fit_time": fit_time, "predict_time": predict_time})}, {}

    def folder(self, job: Job) -> Path:
        alg, task = job.recipe.series[:2]
        return job.recipe.paths.times_alg(alg, "GPU" if self.on_gpu else "CPU") / str(task)
