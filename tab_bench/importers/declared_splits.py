"""The splits that a table's columns give: its test rows, groups and times."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tab_bench.data.arrays import describe_guides
from tab_bench.data.common import SplitType
from tab_bench.data.tasks import TaskInfo, ValidationGuide
from tab_bench.errors import InputError, about, count, some
from tab_bench.importers.cells import SourceTable
from tab_bench.importers.roles import Roles
from tab_models.data.data import DictDataset
from tab_models.data.frames import as_numbers


def guides_of(source: SourceTable, roles: Roles) -> dict[str, np.ndarray]:
    """Return, by split type, what tells each row's place. NaN is a row that lacks it."""
    n_rows, guides = len(source.frame), {}
    if source.n_test:
        guides[SplitType.DEFAULT] = np.arange(n_rows) >= n_rows - source.n_test
    if roles.split_column is not None:
        with about(f"column {roles.split_column!r}"):
            guides[SplitType.DEFAULT] = _are_test_rows(source.frame[roles.split_column], roles.test_value)
    if roles.group is not None:
        codes, _ = pd.factorize(source.values_of(roles.group))
        guides[SplitType.GROUP] = np.where(codes < 0, np.nan, codes)
    if roles.time is not None:
        times = source.values_of(roles.time)
        if times.dtype.kind == "O":
            raise InputError(f"the column of times, {roles.time!r}, holds neither dates nor numbers.")
        guides[SplitType.TIME] = as_numbers(times)
    return guides


def add_splits(info: TaskInfo, ds: DictDataset, guides: Mapping[str, np.ndarray]) -> None:
    for split_type, guide in guides.items():
        if split_type == SplitType.DEFAULT:
            if guide.all() or not guide.any():
                raise InputError(f"no {'training' if guide.all() else 'test'} row is left that has a target.")
            info.default_split_idx, info.declares_test_rows = int(guide.argmax()), True
        elif split_type == SplitType.OFFICIAL:
            ds.guides[split_type] = guide
        else:
            ds.guides[split_type] = _numbered(guide, "group" if split_type == SplitType.GROUP else "time")
    info.guides = describe_guides(ds)
    info.validation_guide = choose_validation_guide(info, ds)


def choose_validation_guide(info: TaskInfo, ds: DictDataset) -> ValidationGuide | None:
    """Beside given test rows, validation rows follow the times, else the groups. Random ones would be too easy."""
    if not info.declares_test_rows:
        return None
    for split_type in (SplitType.TIME, SplitType.GROUP):
        if split_type in ds.guides:
            n_units = len(np.unique(ds.guides[split_type][: info.default_split_idx]))
            if n_units > 1:
                return ValidationGuide(split_type, n_units)
    return None


def _numbered(guide: np.ndarray, unit: str) -> np.ndarray:
    n_lacking = int(np.isnan(guide).sum())
    if n_lacking:
        raise InputError(f"the column of {unit}s is empty in {count(n_lacking, 'row')}. Fill or remove those.")
    units, codes = np.unique(guide, return_inverse=True)
    if len(units) < 3:
        raise InputError(f"the rows have {count(len(units), unit)}. Training, validation and test need 3 or more.")
    return codes.astype(np.int32)


def _are_test_rows(cells: pd.Series, test_value: str | None) -> np.ndarray:
    def folded(value: object) -> str:
        return str(value).strip().casefold().removesuffix(".0")

    codes, values = pd.factorize(cells)
    n_empty = int((codes < 0).sum())
    if n_empty:
        raise InputError(f"{count(n_empty, 'row')} lack a value, so they are neither training nor test rows.")
    is_test = np.array([folded(value) == folded("test" if test_value is None else test_value) for value in values])
    if not is_test.any():
        raise InputError(f"it holds {some(sorted(map(str, values)))}. Say which one marks test rows with --test-value.")
    return is_test[codes]
