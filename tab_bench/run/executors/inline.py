"""Jobs in the caller's own process, where a debugger can stop in them."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack

from tab_bench.errors import warn
from tab_bench.run.config import Limits
from tab_bench.run.jobs import Job, JobRunner, Outcome
from tab_bench.run.kinds.base import JobKind


class InlineExecutor:
    def parallelism(self, limits: Limits) -> int:
        return 1

    def check(self, kind: JobKind) -> None:
        """Any model can run here."""

    def run(self, jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
        runner = JobRunner()
        for job in jobs:
            if job.recipe.limits.seconds or job.recipe.limits.n_bytes:
                warn("time and memory limits need worker processes. With 0 workers they do not apply.")
            yield _attempt(runner, job)


def _attempt(runner: JobRunner, job: Job) -> Outcome:
    from threadpoolctl import threadpool_limits

    # The limit reaches only the libraries that are loaded, so it is set after the model's imports.
    with ExitStack() as stack:

        def limit_threads() -> None:
            stack.enter_context(threadpool_limits(job.recipe.limits.threads))

        return Outcome(job, *runner.attempt(job, limit_threads))
