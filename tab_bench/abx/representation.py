"""Features or a transformer, with a distance: an algorithm for the ABX tasks of a store."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

SPEAKER_COLUMNS = ("speaker", "talker")


@dataclass(frozen=True)
class Representation:
    """Give `features`, a path, or a `transformer`, which embeds the rows of a table without seeing any label.

    A transformer is an instance, a class or `module:Class`. The other arguments are those of `score`.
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
