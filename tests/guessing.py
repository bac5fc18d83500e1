"""A third kind of task, in one module: guess a stored number. It registers itself when it is imported."""

from dataclasses import dataclass

from tab_bench.data.task_kinds import TaskKind, register
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_bench.run.jobs import JobKind
from tab_bench.run.results import ResultManager
from tab_models.data.data import TensorInfo

INFO_FILE = "riddle.yaml"


@dataclass(kw_only=True)
class Riddle(TaskInfo):
    answer: float
    kind = task_type = "riddle"

    @property
    def task_kind(self):
        return KIND

    def data_identity(self, paths, *, check=False):
        return {"n_samples": self.n_samples, "answer": self.answer}


@dataclass(frozen=True)
class Guess(JobKind):
    """The algorithm, and what its jobs do. Seed `s` guesses `number + s`."""

    number: float
    task_kind = "riddle"

    def evaluate(self, job, table):
        distance = abs(self.number + job.split - job.group.info.answer)
        result = ResultManager()
        result.add_results(True, {"metrics": {"test": {"1": {"0": {"distance": distance}}}}})
        return result.to_files(), {}


class Riddles(TaskKind):
    name = title = "riddle"
    info_files = (INFO_FILE,)
    metric = "distance"

    def load_info(self, paths, desc):
        answer = read_yaml(paths.tasks_task(desc) / INFO_FILE)["answer"]
        return Riddle(desc, 1, dict.fromkeys(("x_cont", "x_cat", "y"), TensorInfo([1], [0])), answer=answer)

    def job_kind(self, wrapper, make):
        return wrapper.model if isinstance(wrapper.model, Guess) else None


def add_riddle(paths, name, answer):
    desc = TaskDescription("riddles", name)
    write_file(paths.tasks_task(desc) / INFO_FILE, dump_yaml({"task_desc": desc.to_dict(), "answer": answer}))


KIND = Riddles()
register(KIND)
