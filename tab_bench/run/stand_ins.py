"""Planning for a model that only its own environment can import.

The runner never imports it. A worker there answers questions about it with plain data (see `answers`), and a
`StandIn` takes the model's place in the plan.
"""

import io
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from types import CodeType
from typing import Any

import cloudpickle

from tab_bench.errors import InputError, about, warn
from tab_bench.run.environments import Environment, Interpreter
from tab_bench.run.executors import Worker
from tab_models.alg_interfaces.alg_interfaces import AlgInterface
from tab_models.data.schema import ColumnNames
from tab_models.metrics.measure import Measure

_ANSWERS = "tab_bench.run.answers"
_MOST_WORKERS = 2  # that wait for questions. Each has its libraries in memory.


class _Inquiry:
    """The workers that answer questions. Each takes seconds to start, so all steps of a search share one."""

    def __init__(self) -> None:
        self.import_seconds: float | None = None  # how long the user's module may take
        self._interpreters: dict[Environment, Interpreter] = {}
        self._workers: list[Worker] = []  # the longest idle first

    def interpreter(self, environment: Environment) -> Interpreter:
        if environment not in self._interpreters:
            self._interpreters[environment] = environment.interpreter()
        return self._interpreters[environment]

    def ask(self, interpreter: Interpreter, named: Mapping[str, Any], question: str, *arguments: Any) -> Any:
        """Return what a function of `answers` says of the model that `AlgWrapper(**named)` names."""
        job = {
            "question": (f"{_ANSWERS}:answer", question, named, *arguments),
            "interpreter": asdict(interpreter),
            "imports": {"user_modules": _modules_of(named["model"]), "libraries": []},
            "limits": {"time": self.import_seconds, "threads": 1},
            "libraries": [],
            "attempts": [],
        }
        worker = self._worker_for(job)
        worker.start(job)
        cause = worker.wait().cause
        if cause:
            last_words = cause.log.strip().splitlines()[-1:] if cause.kind == "crash" else []
            problem = f"in its environment: {': '.join([cause.message, *last_words])}."
            is_lacking = cause.message.startswith(ModuleNotFoundError.__name__)
            raise InputError(f"{problem} {interpreter.advice_for_lacking_module()}" if is_lacking else problem)
        for message in worker.reply["warnings"]:
            warn(message)
        if "refusal" in worker.reply:
            raise InputError(worker.reply["refusal"])
        return worker.reply["value"]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def _worker_for(self, job: dict[str, Any]) -> Worker:
        worker = next((idle for idle in self._workers if idle.suits(job, gpu=None)), None)
        worker = worker or Worker(job, gpu=None, modules={}, import_path=[])
        self._workers = [*(other for other in self._workers if other is not worker), worker]
        if len(self._workers) > _MOST_WORKERS:
            self._workers.pop(0).stop()
        return worker


_inquiry: ContextVar[_Inquiry | None] = ContextVar("inquiry", default=None)


@contextmanager
def inquiring() -> Iterator[_Inquiry]:
    """Keep the workers that answer until the outermost such block ends. A later one sees the user's edits."""
    inquiry = _inquiry.get()
    if inquiry:
        yield inquiry
        return
    inquiry = _Inquiry()
    token = _inquiry.set(inquiry)
    try:
        yield inquiry
    finally:
        _inquiry.reset(token)
        inquiry.close()


@dataclass(frozen=True, eq=False)
class StandIn(AlgInterface):
    """Says what a model in another environment says of itself. It fits nothing."""

    interpreter: Interpreter
    named: Mapping[str, Any]  # the arguments of its `AlgWrapper`
    facts: Mapping[str, Any]  # see `answers.describe`

    def __post_init__(self) -> None:
        vars(self).update(self.facts["declared"])  # such as `version` and `libraries`

    @classmethod
    def of(cls, environment: Environment, named: Mapping[str, Any]) -> "StandIn":
        if not _is_plain(named["model"]) or "__main__" in _modules_of(named["model"]):
            raise InputError(
                "a model with its own environment is made there, so give a built-in name or 'module:Class', "
                "of a module other than the script."
            )
        for name, value in named["params"].items():
            if not _is_plain(value):
                raise InputError(
                    f"the parameter {name!r} cannot go to another environment. Give numbers, text, lists and "
                    "dictionaries, and make anything else in the model's module."
                )
        with inquiring() as inquiry:
            interpreter = inquiry.interpreter(environment)
            return cls(interpreter, named, inquiry.ask(interpreter, named, "describe"))

    def accepts(self, task_type: str) -> bool:
        return task_type in self.facts["accepts"]

    def takes_weights(self, task_type: str) -> bool:
        return self._ask("takes_weights", task_type)

    def check(self, task_types: Collection[str]) -> None:
        self._ask("check", sorted(task_types))

    def fetch_weights(self, task_types: Collection[str]) -> None:
        if self.facts["has_weights"]:  # or a worker would start for nothing
            self._ask("fetch_weights", sorted(task_types))

    def describe_input(self, names: ColumnNames | None, *, is_classification: bool) -> str | None:
        return self._ask("describe_input", names, is_classification)

    def require_metric(self, measure: Measure) -> None:
        """Refuse a function that its jobs could not load. There, that would count against the model."""
        with about(f"the metric {measure}"):
            pickler = _CodeNotingPickler(pickled := io.BytesIO())
            pickler.dump(measure)
            if pickler.has_code and self.facts["python"] != sys.version_info[:2]:
                raise InputError("a lambda or a script's function cannot go to another Python. Put it in a module.")
            self._ask("load", pickled.getvalue())

    def __reduce__(self) -> tuple[Any, ...]:
        """It arrives in a job as the model itself. Those bytes were made there, and the runner never opens them."""
        return pickle.loads, (self.facts["pickle"],)

    def _ask(self, question: str, *arguments: Any) -> Any:
        with inquiring() as inquiry:
            return inquiry.ask(self.interpreter, self.named, question, *arguments)


class _CodeNotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_code = False  # compiled code, which only this version of Python can run

    def reducer_override(self, part: Any) -> Any:
        self.has_code |= isinstance(part, CodeType)
        return super().reducer_override(part)


def _modules_of(model: Any) -> list[str]:
    targets = model.values() if isinstance(model, Mapping) else [model]
    return [target.partition(":")[0] for target in targets if isinstance(target, str) and ":" in target]


def _is_plain(value: Any) -> bool:
    """Tell whether any version of Python, with any libraries, reads a value in the same way."""
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
