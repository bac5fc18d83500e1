"""Checks of one task, algorithm, result or summary against the files around it. Each raises `DamagedFileError`."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tab_bench.data.paths import CELLS_FILE, CONFIG_FILE, METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE, Paths
from tab_bench.data.tasks import INFO_FILES, TaskCollection, TaskDescription
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.store_files import digest, reading, with_unix_lines
from tab_bench.fileio.yaml_files import read_yaml
from tab_bench.store.alg_folder import IDENTITY_FILE, TAGS_FILE, WRAPPER_FILE, read_config, read_identity, read_tags
from tab_bench.store.keys import ResultKey
from tab_bench.store.origin import algorithm_differences
from tab_bench.store.stored import StoredResult
from tab_models.data.guided_splits import GuidedSplitter, splitter_from
from tab_models.data.splits import Splitter
from tab_models.metrics import task_type_of


def check_task(paths: Paths, desc: TaskDescription) -> bool:
    """Tell whether the task has its arrays. A store that is published for its summaries may leave them out."""
    folder = paths.tasks_task(desc)
    if not desc.exists_task(paths):
        raise DamagedFileError(folder / INFO_FILES[0], "the file is missing")
    desc.check_descriptions(paths)
    info = desc.load_info(paths)
    if info.array_digests or desc.has_arrays(paths):
        info.load_task(paths)
    elif info.task_kind.has_splits:
        return False
    info.data_identity(paths, check=True)
    return True


def check_collection(paths: Paths, name: str) -> None:
    for desc in TaskCollection.from_name(name, paths).task_descs:
        if not paths.tasks_task(desc).exists():
            raise DamagedFileError(paths.task_collection(name), f"it lists {desc}, which is not in the store")


def check_alg(paths: Paths, alg: str) -> str | None:
    """Return the identity that the algorithm's results should have, if we wrote its folder."""
    folder = paths.alg(alg)
    is_ours = (folder / IDENTITY_FILE).exists()
    has_source = is_ours and "sub_algs" not in read_config(paths, alg)  # a selection or ensemble has none of its own
    for name in (TAGS_FILE, CONFIG_FILE, *["src"] * has_source):
        if not (folder / name).exists():
            raise DamagedFileError(folder / name, "it is missing")
    read_tags(paths, alg)
    owner = str(read_config(paths, alg).get("alg_name", alg))
    # pytabkit may add a suffix to the name, and a folder that was renamed by hand keeps its old one.
    if not alg.startswith(owner) and owner in (path.name for path in paths.algs().iterdir()):
        raise DamagedFileError(folder / CONFIG_FILE, f"it belongs to the algorithm {owner}")
    if (folder / WRAPPER_FILE).exists() and not (folder / WRAPPER_FILE).read_bytes().endswith(b"."):
        raise DamagedFileError(folder / WRAPPER_FILE, "the file is cut")  # every pickle ends in a full stop
    return json.dumps(read_identity(paths, alg)) if is_ours else None


def check_record(folder: Path, key: ResultKey, identity: str | None) -> Splitter | GuidedSplitter | None:
    """Check a result of ours against its `run.json`, and return the splitter that it was made with, if any."""
    path = folder / RECORD_FILE
    with reading(path):
        record = json.loads(path.read_bytes())
        if record["key"] != key.to_dict():
            raise DamagedFileError(path, f"it belongs to another result: {json.dumps(record['key'])}")
        if identity and (changes := algorithm_differences(identity, json.dumps(record["algorithm"]))):
            raise DamagedFileError(path, f"it belongs to another algorithm ({', '.join(changes)})")
        recorded = {**record["files"]}
        splitter = None if CELLS_FILE in recorded else splitter_from(record["splitter"])
    for name in (METRICS_FILE, OTHER_FILE, CELLS_FILE, *PREDICTION_FILES.values()):
        if name in recorded or (folder / name).exists():
            path = folder / name
            with reading(path):
                earlier = record.get("earlier_metrics") if name == METRICS_FILE else None  # `rescore` may be under way
                if _digests(path).isdisjoint((recorded.get(name), earlier)):
                    raise DamagedFileError(path, "this is not the file that the job wrote: it was changed or swapped")
    return splitter


def _digests(path: Path) -> set[str]:
    """Return the file's digest, and for text also the one that it had before git changed its line ends."""
    content = path.read_bytes()
    if path.name in (METRICS_FILE, CELLS_FILE):
        return {digest(content), digest(with_unix_lines(content))}
    return {digest(content)}


def check_contents(folder: Path, result: StoredResult, task_type: str | None, predicted_modes: Collection[str]) -> None:
    """Check what can be seen without rescoring, whoever wrote the result."""
    for metric in sorted({key[4] for key in result.layout}) if task_type else ():
        if task_type_of(metric) not in (None, task_type):
            raise DamagedFileError(folder / METRICS_FILE, f"it holds {metric}, which is no metric for {task_type}")
    for mode in sorted({key[0] for key in result.layout} & PREDICTION_FILES.keys()) if predicted_modes else ():
        if mode not in predicted_modes:
            raise DamagedFileError(folder / PREDICTION_FILES[mode], "the file is missing")


def check_copy_of_other(folder: Path, other: Mapping[str, Any]) -> None:
    """pytabkit writes `other.yaml` beside `other.msgpack.gz`. Their fit times show whether they belong together."""
    path = folder / "other.yaml"
    if path.exists():
        with reading(path):
            times = [(content.get("cv") or {}).get("fit_time_s") for content in (read_yaml(path), other)]
        if None not in times and times[0] != times[1]:
            raise DamagedFileError(folder / OTHER_FILE, "it disagrees with other.yaml. Was one of them swapped?")


def check_summary_entry(path: Path, listed: StoredResult, result: StoredResult, folder: Path) -> None:
    stored = result.values()
    for key, value in listed.values().items():
        if repr(stored.get(key)) != repr(value):
            raise DamagedFileError(path, f"{'/'.join(key)} differs from that in {folder}")
