"""Which stored results had the same rows to learn from and to be tested on, and so can be ranked together."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from tab_bench.data.common import SplitType
from tab_bench.data.tasks import TaskInfo
from tab_bench.fileio.store_files import canonical
from tab_bench.run.config import RunConfig
from tab_bench.store.index import ResultIndex
from tab_bench.store.keys import Series
from tab_bench.store.origin import Origin, differences
from tab_bench.store.stored import StoredResult
from tab_models.data.splits import Splitter

_USUAL = {"trainval_fraction": RunConfig.trainval_fraction, "train_fraction": RunConfig.train_fraction}
_SIZES = (*_USUAL, "max_trainval_samples", "max_test_samples", "validation_guide", "time_origins")


@lru_cache(maxsize=1024)
def split_sizes(protocol: str) -> str:
    """Return the settings that choose a result's training and test rows. Both are canonical JSON."""
    return canonical({name: value for name, value in json.loads(protocol).items() if name in _SIZES})


def other_rows(usual: str, sizes: str) -> str:
    return f"on other training or test rows ({', '.join(differences(usual, sizes))})"


def prevailing_sizes(by_alg: Iterable[Iterable[Origin | None]]) -> str:
    """Return the sizes that most algorithms ran with on a task. On a tie, the nearest to the defaults."""
    counts = Counter[str]()
    for origins in by_alg:
        counts.update({split_sizes(origin.protocol) for origin in origins if origin})
    return min(counts, key=lambda sizes: (-counts[sizes], _n_unusual(json.loads(sizes)), sizes), default="{}")


def default_splitter(info: TaskInfo, split_type: str, n_cv: int = 1) -> Splitter:
    """Return the splitter of pytabkit's defaults. Its results do not say which one they used."""
    if split_type == SplitType.DEFAULT and info.default_split_idx is not None:
        return Splitter.default(info.n_samples, info.default_split_idx, n_cv=n_cv)
    return Splitter.random(info.n_samples, max_trainval_samples=info.max_n_trainval, n_cv=n_cv)


def stale_splits(index: ResultIndex, series: Series, results: Mapping[int, StoredResult]) -> set[int]:
    """Also those from before an import that gave the same rows other groups, times or test rows."""
    stale = index.stale_splits(series, results)
    if series.split_type != SplitType.RANDOM and (info := index.task_info(series.task)):
        origins = {result.origin for result in results.values() if result.origin}
        earlier = {origin for origin in origins if _is_on_earlier_split(origin, info, series.split_type)}
        stale |= {split for split, result in results.items() if result.origin in earlier}
    return stale


def _is_on_earlier_split(origin: Origin, info: TaskInfo, split_type: str) -> bool:
    protocol = json.loads(origin.protocol)
    if split_type == SplitType.DEFAULT:
        return protocol.get("default_split_idx", info.default_split_idx) != info.default_split_idx
    return protocol.get("split_guide") != info.guides.get(split_type, {}).get("digest")


def _n_unusual(sizes: Mapping[str, Any]) -> int:
    return sum(value != _USUAL.get(name) for name, value in sizes.items())
