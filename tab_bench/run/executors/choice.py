"""From options to an executor. Each is imported only when it is chosen, so that a run with nothing to do is quick."""

from typing import TYPE_CHECKING

from tab_bench.errors import InputError, whole_number

if TYPE_CHECKING:
    from tab_bench.run.executors.base import Executor


def choose_executor(workers: int | None, ray: str | None = None) -> "Executor":
    if workers is not None:
        whole_number("workers", workers, 0)
    if ray is not None:
        from tab_bench.run.executors.ray import RayExecutor

        if workers is not None:
            raise InputError("Ray decides how many jobs run at once, so a number of workers does not go with it.")
        return RayExecutor(ray)
    from tab_bench.run.executors.inline import InlineExecutor
    from tab_bench.run.executors.local import LocalExecutor

    return InlineExecutor() if workers == 0 else LocalExecutor(workers)
