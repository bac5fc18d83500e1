"""Jobs in the caller's own process, where a debugger can stop in them."""

import sys
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from tab_bench.errors import warn
from tab_bench.machine.host import host_name
from tab_bench.run.executors.attempts import JobRunner
from tab_bench.run.executors.base import Needs
from tab_bench.run.executors.local import LocalExecutor
from tab_bench.run.executors.model_modules import settings_of
from tab_bench.run.executors.settings import restoring_settings
from tab_bench.run.job_kind import JobKind
from tab_bench.run.jobs import Ending, Job
from tab_bench.store.runners import Runner


class InlineExecutor:
    def check(self, kind: JobKind) -> None:
        """Any model can run here."""

    def survey(self) -> LocalExecutor:
        return LocalExecutor(1)

    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> AbstractContextManager["_InlinePool"]:
        return nullcontext(_InlinePool())


class _InlinePool:
    def __init__(self) -> None:
        machine = LocalExecutor(1)
        self.obstacle, self.parallelism = machine.obstacle, machine.parallelism
        self._runner, self._jobs = JobRunner(), list[Job]()

    def has_room(self, needs: Needs) -> bool:
        return not self._jobs

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        if job.recipe.limits.seconds or job.recipe.limits.n_bytes:
            warn("time and memory limits need worker processes. With 0 workers they are not enforced.")
        self._jobs.append(job)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._jobs:
            time.sleep(seconds)
            return []
        job = self._jobs.pop()
        # The limit reaches only the libraries that are loaded, so it is set after the model's imports.
        with restoring_settings(settings_of(job.recipe.model_module)), ExitStack() as stack:

            def limit_threads() -> None:
                stack.enter_context(_libraries(len(sys.modules)).limit(limits=job.recipe.limits.threads))

            ending = self._runner.attempt(job, limit_threads)
        return [(job, ending._replace(cause=ending.cause and replace(ending.cause, host=host_name())))]


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes longer than a cheap job, and only an import adds one."""
    return ThreadpoolController()
