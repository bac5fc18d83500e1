"""The tasks that a model applies to, as plain data. Free of numpy, so that `status` starts fast."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from tab_models.data.schema import TASK_TYPES, TaskType
from tab_models.errors import InputError, unknown

Applies = Mapping[str, int | None]  # limits as users write them, such as {"max_rows": 10_000}. None lifts one.

_LEAST = {"max_rows": 1, "max_features": 1, "max_classes": 2}


class Size(NamedTuple):
    """Of a whole task, as it was imported. Regression has no classes."""

    rows: int
    features: int
    classes: int

    @property
    def task_type(self) -> str:
        return TaskType.CLASSIFICATION if self.classes else TaskType.REGRESSION


@dataclass(frozen=True)
class Domain:
    """For each type of task, the limits of each model that can do it. Only a selection or ensemble has several."""

    limits: Mapping[str, list[Applies]]

    @classmethod
    def unlimited(cls) -> "Domain":
        return cls({task_type: [{}] for task_type in TASK_TYPES})

    @classmethod
    def of(cls, limits: Mapping[str, Iterable[Any]]) -> "Domain":
        """Check the limits, and drop what repeats or says nothing."""
        distinct: dict[str, list[Applies]] = {task_type: [] for task_type in TASK_TYPES}
        for task_type, kept in distinct.items():
            for applies in limits.get(task_type, ()):
                stated = {name: most for name, most in checked_applies(applies).items() if most is not None}
                if task_type == TaskType.REGRESSION:
                    stated.pop("max_classes", None)
                if stated not in kept:
                    kept.append(stated)
        return cls({task_type: [{}] if {} in kept else kept for task_type, kept in distinct.items()})

    @classmethod
    def union(cls, domains: list["Domain"]) -> "Domain":
        return cls.of({key: [applies for domain in domains for applies in domain.limits[key]] for key in TASK_TYPES})

    def overridden(self, given: Applies) -> "Domain":
        return self.of({key: [{**applies, **given} for applies in stated] for key, stated in self.limits.items()})

    def accepts(self, task_type: str) -> bool:
        return bool(self.limits[task_type])

    def why_not(self, size: Size) -> str | None:
        """Return words such as "over 10 classes", or None if it applies to a task of this size."""
        reasons = [_excess(applies, size) for applies in self.limits[size.task_type]]
        if not reasons:
            return f"it does no {size.task_type}"
        return reasons[0] if all(reasons) else None


def checked_applies(applies: Any) -> dict[str, int | None]:
    if not isinstance(applies, Mapping):
        raise InputError(f"applies must give limits, as in {{'max_rows': 10000}}, got {repr(applies)[:60]}.")
    for name, most in applies.items():
        if name not in _LEAST:
            raise unknown("key", name, _LEAST, where="under applies")
        is_whole = isinstance(most, Integral) and not isinstance(most, bool)
        if most is not None and not (is_whole and most >= _LEAST[name]):
            raise InputError(f"{name} must be a whole number of at least {_LEAST[name]}, got {repr(most)[:60]}.")
    return {name: applies[name] and int(applies[name]) for name in _LEAST if name in applies}


def _excess(applies: Applies, size: Size) -> str | None:
    for what, n in size._asdict().items():
        most = applies.get(f"max_{what}")
        if most is not None and n > most:
            return f"over {most:,} {what}"
    return None
