"""Reading what `tab-bench times` or pytabkit has measured."""

import json
from pathlib import Path
from typing import NamedTuple

from tab_bench.data.paths import RECORD_FILE, TIMES_FILE
from tab_bench.fileio.store_files import reading
from tab_bench.fileio.yaml_files import read_yaml
from tab_bench.store.origin import Origin


class StoredTimes(NamedTuple):
    fit_time: float
    predict_time: float
    origin: Origin | None  # None if another tool wrote them


def read_times(folder: Path) -> StoredTimes:
    with reading(path := folder / TIMES_FILE):
        stored, origin = read_yaml(path), None
        seconds = float(stored["fit_time"]), float(stored["predict_time"])
    if (path := folder / RECORD_FILE).exists():
        with reading(path):
            origin = Origin.from_record(json.loads(path.read_bytes()))
    return StoredTimes(*seconds, origin)
