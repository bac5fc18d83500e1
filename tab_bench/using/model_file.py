"""The file of a model in use. It is a plain pickle, and so it is code: only the user's own word loads one."""

import os
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, about
from tab_bench.fileio.outputs import is_stream, staged_file
from tab_bench.fileio.user_files import require_file
from tab_bench.using import pickling
from tab_bench.using.estimator import TaskModel

_NO_MODEL = "this is no model that `tab-bench fit` or `tab-bench pick` has saved"


def check_output(out: Path, *, inputs: Iterable[Path | None] = (), paths: Paths | None = None) -> None:
    """Refuse a place that cannot or must not be written. Call this before the work, which may be long."""
    if is_stream(out):
        return
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command. Give --out another name.")
    place = out.resolve()
    if paths and any(place.is_relative_to(part.resolve()) for part in (paths.tasks(), paths.results(), paths.algs())):
        raise InputError(f"{out} lies among the store's own files. Give --out another place.")
    folder = next(parent for parent in place.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {out}: {folder} is no folder that may be written to.")


def check_model_output(out: Path, *, inputs: Iterable[Path | None] = (), paths: Paths | None = None) -> None:
    """Like `check_output`. A model takes the place of an earlier one, but never of a table or a script."""
    check_output(out, inputs=inputs, paths=paths)
    if out.is_file() and not is_stream(out):
        with open(out, "rb") as file:
            if file.read(1) not in (b"", pickle.PROTO):
                raise InputError(f"{out} exists, and is no model. Give --out another name, or remove that file.")


def save_model(model: TaskModel, out: Path) -> None:
    try:
        content = pickle.dumps(model)
    except Exception as error:
        raise InputError(f"the fitted model cannot be saved: {type(error).__name__}: {error}") from error
    with staged_file(out) as staged:
        staged.write_bytes(content)


def load_model(path: Path) -> TaskModel:
    with about(path):
        require_file(path)
        with open(path, "rb") as file:
            try:
                model = _OnlyModels(file).load()
            except InputError:
                raise
            except Exception as error:
                file.seek(0)
                is_ours = pickling.__name__.encode() in file.read(100)
                raise InputError(
                    "the file is cut or damaged. Copy it again." if is_ours else f"{_NO_MODEL}."
                ) from error
        if not isinstance(model, TaskModel):
            raise InputError(f"{_NO_MODEL}.")
    return model


class _OnlyModels(pickle.Unpickler):
    """Tells another program's pickle from ours without running it. That guards against mistakes, not against malice."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (pickling.__name__, pickling.restore.__name__):
            raise InputError(f"{_NO_MODEL}, but a pickle of {module}.{name}.")
        return pickling.restore
