"""A run holds its tasks, and an import that replaces one holds it alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.fileio.atomic import copy_folder
from tab_bench.store.set_aside import SetAside
from tab_bench.store.state.runners import Runner


def shared_holds(tasks: Iterable[TaskDescription]) -> dict[str, str]:
    """Return the settings that a `Runner` announces for its tasks. All runs agree on them, and no import does."""
    return {str(task): "in use" for task in tasks}


@contextmanager
def holding_alone(paths: Paths, task: TaskDescription) -> Iterator[None]:
    """Refuse a task that a run or another import holds, and keep them from starting meanwhile."""
    with ExitStack() as stack:
        try:
            stack.enter_context(Runner(paths, {}, {str(task): os.urandom(8).hex()}))
        except ConfigDriftError:
            raise InputError(
                f"{task} is in use by a run or another import, so it cannot be replaced. Wait for that, or stop it."
            ) from None
        yield


def copy_aside(paths: Paths, task: TaskDescription) -> Path:
    """Return where the copy lies. The task itself stays, so that a kill cannot hide it."""
    place = SetAside(paths).folder / "tasks" / str(task)
    copy_folder(paths.tasks_task(task), place)
    return place
