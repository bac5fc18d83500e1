"""Where a command may write. It is checked before the work, which may be long."""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tab_bench.errors import InputError, warn
from tab_bench.fileio.outputs import is_stream

PathLike = str | os.PathLike[str]


def check_outputs(outputs: Iterable[PathLike | None], inputs: Sequence[object]) -> None:
    for path in (Path(output) for output in outputs if output is not None):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the file to write.")
        if is_stream(path):
            continue
        paths = [source for source in inputs if isinstance(source, str | os.PathLike) and os.path.isfile(source)]
        if path.is_file() and any(map(path.samefile, paths)):
            raise InputError(f"{path} is an input, so it cannot be the output too.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise OSError(
                errno.EACCES, f"cannot be written, since {folder} is no folder that takes new files", str(path)
            )


def output_path(output: PathLike, inputs: Sequence[object], overwrite: bool) -> Path:
    """Check one output, which ABXpy's commands replace with a warning, and some of its functions not at all."""
    check_outputs([output], inputs)
    if os.path.isfile(output) and not is_stream(Path(output)):
        if not overwrite:
            raise InputError(f"{output} exists already. Remove it, or pass overwrite=True.")
        warn(f"{output} exists already, and will be replaced.")
    return Path(output)
