"""The address of a job, which is also the address of its result."""

from pathlib import Path
from typing import NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription


class Series(NamedTuple):
    """The splits of one algorithm on one task. Their results lie in one folder."""

    alg: str
    task: TaskDescription
    n_cv: int
    split_type: str

    def __str__(self) -> str:
        return f"{self.alg}/{self.task}/{self.n_cv}-fold/{self.split_type}"


class ResultKey(NamedTuple):
    series: Series
    split: int

    def folder(self, paths: Paths) -> Path:
        alg, task, n_cv, split_type = self.series
        return paths.results_alg_task_split(task, alg, n_cv, split_type, self.split)

    def of_alg(self, alg: str) -> "ResultKey":
        """Return the key of another algorithm's result on the same split."""
        return ResultKey(self.series._replace(alg=alg), self.split)

    def relative(self) -> str:
        """Return the result's path below `results/`."""
        return f"{self.series}/{self.split}"

    def to_dict(self) -> dict[str, str | int]:
        """Return the key without the algorithm's name, which may be changed later."""
        _, task, n_cv, split_type = self.series
        return {"task": str(task), "n_cv": n_cv, "split_type": split_type, "split": self.split}
