"""Describing, tagging, renaming and removing an algorithm, with all that a store keeps under its name."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tab_bench.data.common import check_name
from tab_bench.data.paths import Paths
from tab_bench.errors import DamagedFileError, InputError, unknown
from tab_bench.fileio.store_files import plain
from tab_bench.store.alg_folder import list_names, read_config, read_identity, read_tags, write_tags
from tab_bench.store.index import ResultIndex
from tab_bench.store.pending import move_alg, places_of, remove_without_note
from tab_bench.store.state.failures import read_failures
from tab_bench.store.state.runners import Runner, require_idle

_BOOKKEEPING = ("alg_name", "pred_params_name", "wrapper_class_name")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_alg(paths: Paths, alg: str) -> None:
    if alg not in (names := list_names(paths)):
        raise unknown("algorithm", alg, names)


def describe_alg(index: ResultIndex, alg: str) -> dict[str, Any]:
    paths, done = index.paths, index.scan_with_summaries(alg).done
    identity, config = read_identity(paths, alg), read_config(paths, alg)
    results = [
        {"task": str(task), "n_cv": n_cv, "split_type": split_type, "splits": list(own.splits)}
        for (_, task, n_cv, split_type), own in done.items()
    ]
    return {
        "name": alg,
        "model": identity.get("model") or config.get("wrapper_class_name"),
        "version": identity.get("version"),
        "params": plain(identity["params"] if identity else {k: v for k, v in config.items() if k not in _BOOKKEEPING}),
        "tags": read_tags(paths, alg),
        "n_tasks": len({series.task for series in done}),
        "done": sum(map(len, done.values())),
        "failed": len(read_failures(paths, alg)),
        "results": results,
    }


def tag_alg(paths: Paths, alg: str, add: Sequence[str], remove: Sequence[str], replace: bool) -> list[str]:
    tags = [tag for tag in dict.fromkeys([*([] if replace else read_tags(paths, alg)), *add]) if tag not in remove]
    write_tags(paths, alg, tags)
    return tags


def rename_alg(paths: Paths, old: str, new: str) -> None:
    require_alg(paths, old)
    if check_name("an algorithm", new) in list_names(paths):
        raise InputError(f"there is an algorithm {new} already. Remove it first, or choose another name.")
    for place in places_of(paths, new):
        if place.is_dir():
            raise InputError(f"{place} is in the way. Delete it, or choose another name.")
    with changing(paths, old, new):
        move_alg(paths, old, new)


def remove_algs(paths: Paths, algs: Sequence[str]) -> None:
    try:
        with changing(paths, *algs):
            for alg in algs:
                move_alg(paths, alg, None)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        require_idle(paths, *algs)
        for alg in algs:
            remove_without_note(paths, alg)


def count_results(paths: Paths, alg: str) -> int:
    with suppress(DamagedFileError):  # damage is no reason to keep it
        return sum(map(len, ResultIndex(paths).scan_with_summaries(alg).done.values()))
    return sum(map(len, ResultIndex(paths).scan(alg).done.values()))


@contextmanager
def changing(paths: Paths, *algs: str) -> Iterator[None]:
    """Refuse algorithms that are running, and keep runs of them from starting meanwhile."""
    require_idle(paths, *algs)
    with Runner(paths, dict.fromkeys(algs, "being changed")):
        yield
