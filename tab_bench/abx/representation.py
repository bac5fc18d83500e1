"""Features or a transformer, with a distance: an algorithm for the ABX tasks of a store."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

SPEAKER_COLUMNS = ("speaker", "talker")


@dataclass(frozen=True)
class Representation:
    """An algorithm for `benchmark` and `add_jobs` on ABX tasks. Give either `features` or a `transformer`.

    Parameters
    ----------
    features : path, optional
        A folder or file of features, as for `score`.
    transformer : instance, class or "module:Class", optional
        A scikit-learn transformer that embeds the rows of the task's table. It sees no label.
    frequency, distance, pooling, drop_last_frame, times, group, device
        As for `score`.
    """

    features: str | os.PathLike[str] | None = None
    _: KW_ONLY
    transformer: Any = None
    frequency: float | str | None = None
    distance: str | Callable[..., Any] = "angular"
    pooling: str | None = None
    drop_last_frame: bool = False
    times: str | os.PathLike[str] | None = None
    group: str | None = None
    device: str = "cpu"
