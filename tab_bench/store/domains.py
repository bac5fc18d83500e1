"""Which tasks an algorithm does not apply to, from the limits that its last run has recorded."""

import json
from collections.abc import Iterable, Mapping

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import DamagedFileError, some, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import reading
from tab_models.applies import Domain, Size

APPLIES_FILE = "applies.json"  # in `algs/<name>`. An algorithm without limits has none.


def read_domain(paths: Paths, alg: str) -> Domain:
    path = paths.alg(alg) / APPLIES_FILE
    try:
        with reading(path):
            return Domain.of(dict(json.loads(path.read_bytes())))
    except DamagedFileError as error:
        if path.exists():
            warn(f"{error}. Until {alg} is run again, it counts as applying to every task.")
        return Domain.unlimited()


def write_domain(paths: Paths, alg: str, domain: Domain) -> None:
    path, content = paths.alg(alg) / APPLIES_FILE, json.dumps(domain.limits, indent=1).encode()
    if domain == Domain.unlimited():
        if path.exists():
            path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != content:
        write_file(path, content)


def not_applicable(domain: Domain, infos: Iterable[TaskInfo | None]) -> dict[str, str]:
    """Return the reason for each table that lies outside the domain."""
    if domain == Domain.unlimited():
        return {}
    tables = (info for info in infos if info and info.task_kind.has_splits)
    reasons = {str(info.task_desc): domain.why_not(_size_of(info)) for info in tables}
    return {task: reason for task, reason in reasons.items() if reason}


def describe_not_applicable(by_alg: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Return sentences that name the tasks and reasons. Algorithms that are alike, as a search's steps, share one."""
    algs: dict[tuple[str, ...], list[str]] = {}
    for alg, reasons in by_alg.items():
        if reasons:
            algs.setdefault(tuple(f"{task} ({reason})" for task, reason in reasons.items()), []).append(alg)
    return [
        f"{some(names)} {'is' if len(names) == 1 else 'are'} not applicable to {some(tasks)}."
        for tasks, names in algs.items()
    ]


def _size_of(info: TaskInfo) -> Size:
    n_features = sum(info.tensor_infos[name].get_n_features() for name in ("x_cont", "x_cat"))
    return Size(info.n_samples, n_features, info.get_n_classes())
