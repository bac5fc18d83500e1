"""What the adapters share: the package's parameters, the table in a form that it takes, and threads."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.builtin import BuiltinModel, for_type
from tab_models.alg_interfaces.estimator_parts import constructor_defaults
from tab_models.data.data import DictDataset
from tab_models.data.preprocessing import Encoder
from tab_models.errors import InputError, unknown
from tab_models.metrics.classification import to_logits

if TYPE_CHECKING:
    import pandas as pd

_SET_BY_THE_JOB = {
    "device": "Give it beside params, as `device: cuda`.",
    "n_jobs": "Give `threads` under limits.",
    "n_threads": "Give `threads` under limits.",
}


class Adapter(BuiltinModel):
    """A package's classifier and regressor. `params` go to their constructors."""

    classes: ClassVar[Mapping[str, str]]  # `module:Class` for each type of task
    own_params: ClassVar[tuple[str, ...]] = ()  # those that go elsewhere than to the constructor

    def check(self, task_types: Collection[str]) -> None:
        for task_type in task_types:
            known = [*constructor_defaults(self.estimator_class(task_type)), *self.own_params]
            for name in self.params:
                if name in _SET_BY_THE_JOB:
                    raise InputError(f"{name} is no parameter. {_SET_BY_THE_JOB[name]}")
                if name not in known:
                    raise unknown("parameter", name, known, where=f"for {task_type}")

    def estimator_class(self, task_type: str) -> Any:
        return pkgutil.resolve_name(self.classes[task_type])

    def settings(self, task_type: str) -> dict[str, Any]:
        return {**self.presets[task_type], **{name: for_type(value, task_type) for name, value in self.params.items()}}

    def make(self, task_type: str, **unless_given: Any) -> Any:
        settings = {name: value for name, value in self.settings(task_type).items() if name not in self.own_params}
        return self.estimator_class(task_type)(**unless_given | settings)

    def own_settings(self, task_type: str) -> dict[str, Any]:
        return {name: value for name, value in self.settings(task_type).items() if name in self.own_params}


@dataclass(frozen=True)
class FittedPackage:
    encode: Callable[[DictDataset], Any]
    method: Callable[[Any], np.ndarray]  # gives probabilities or values
    torch_threads: int | None = None

    @classmethod
    def of(
        cls, estimator: Any, encode: Callable[[DictDataset], Any], train: DictDataset, threads: int | None
    ) -> FittedPackage:
        return cls(encode, estimator.predict_proba if train.get_n_classes() else estimator.predict, threads)

    def predict(self, x: DictDataset) -> np.ndarray:
        with torch_threads(self.torch_threads):
            predicted = np.asarray(self.method(self.encode(x)))
        return to_logits(predicted) if x.get_n_classes() else predicted.reshape(len(x), 1)


@contextmanager
def torch_threads(threads: int | None) -> Iterator[None]:
    """None is for a package without torch."""
    if threads is None:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class AsFrame:
    """Gives the columns in the table's order: numbers, and categories with that dtype. Gaps stay gaps."""

    def __init__(self, train: DictDataset) -> None:
        self._names = train.column_names
        self._seen = [np.unique(codes[codes > 0]) for codes in train.x_cat.T]
        given = [*self._names.x_cont, *self._names.x_cat]
        place = {name: number for number, name in enumerate(self._names.columns)}
        self._order = sorted(range(len(given)), key=lambda j: place.get(given[j], len(place)))  # derived ones go last

    @property
    def categorical_columns(self) -> list[int]:
        return [place for place, j in enumerate(self._order) if j >= len(self._names.x_cont)]

    def __call__(self, ds: DictDataset) -> pd.DataFrame:
        import pandas as pd

        columns: list[Any] = list(ds.x_cont.T.astype(np.float64))
        for codes, seen in zip(ds.x_cat.T, self._seen, strict=True):
            columns.append(pd.Categorical.from_codes(pd.Index(seen).get_indexer(codes), np.arange(len(seen))))
        return pd.DataFrame({f"x{place}": columns[j] for place, j in enumerate(self._order)})


class AsCodes:
    """Gives a matrix of the numbers and then the categories' codes, with NaN for what is missing or was never seen."""

    def __init__(self, train: DictDataset) -> None:
        self._encoder = Encoder(train, categories="codes", dtype=np.float64)
        self.categorical_columns = self._encoder.categorical_columns

    def __call__(self, ds: DictDataset) -> np.ndarray:
        matrix = self._encoder(ds)
        codes = matrix[:, matrix.shape[1] - len(self.categorical_columns) :]
        codes[codes == 0] = np.nan
        return matrix
