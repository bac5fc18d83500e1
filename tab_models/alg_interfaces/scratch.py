"""The folder in which the running fit may keep a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_current: list[Path | None] = [None]


def scratch_path() -> Path | None:
    """Like `scratch_folder`, without making it. Outside a job there is none."""
    return _current[-1]


def scratch_folder() -> Path:
    """Return this fit's folder. It survives a kill, a crash or a limit, and goes once the job's result is stored."""
    if (folder := _current[-1]) is None:
        raise RuntimeError("only a fit that tab_bench runs has a scratch folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch_in(folder: Path | None) -> Iterator[None]:
    _current.append(folder)
    try:
        yield
    finally:
        _current.pop()
