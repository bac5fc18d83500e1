"""What a run set out to do, noted until it ends. Without that, an interrupted run would look like a smaller one."""

import json
from collections.abc import Collection, Mapping

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import reading
from tab_bench.store.alg_folder import read_fingerprint
from tab_bench.store.keys import ResultKey, Series

Splits = Mapping[Series, Collection[int]]


def note_run(paths: Paths, alg: str, to_do: Splits) -> None:
    """Replace what earlier runs wanted of these series. A series without splits to do is finished."""
    before = _read(paths, alg)
    after = {series: sorted(splits) for series, splits in {**before, **to_do}.items() if splits}
    if after == before:
        return
    if not after:
        paths.unfinished(alg).unlink(missing_ok=True)
        return
    rows = [[str(series.task), series.n_cv, series.split_type, splits] for series, splits in after.items()]
    write_file(paths.unfinished(alg), json.dumps({"fingerprint": read_fingerprint(paths, alg), "jobs": rows}).encode())


def noted_jobs(paths: Paths, alg: str) -> list[ResultKey]:
    """Return the jobs of runs that have not ended. Some of them may be done by now."""
    return [ResultKey(series, split) for series, splits in _read(paths, alg).items() for split in splits]


def _read(paths: Paths, alg: str) -> dict[Series, list[int]]:
    path = paths.unfinished(alg)
    try:
        with reading(path):
            content = json.loads(path.read_bytes())
            if content["fingerprint"] != read_fingerprint(paths, alg):  # the name has gone to other parameters
                return {}
            return {
                Series(alg, TaskDescription(*task.split("/")), int(n_cv), str(split_type)): list(map(int, splits))
                for task, n_cv, split_type, splits in content["jobs"]
            }
    except DamagedFileError as error:
        if path.exists():
            warn(f"{error}. An interrupted run of {alg} may look finished.")
        return {}
