"""What scoring gives: an error rate, its cells, its interval and its most confused pairs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tab_bench import jackknife
from tab_bench.abx.cell_table import Averaging, CellTable, Levels, parse_levels
from tab_bench.abx.indexing import combine, representatives
from tab_bench.abx.items import Column
from tab_bench.abx.outputs import table_chunks, write_chunks
from tab_bench.abx.representation import SPEAKER_COLUMNS
from tab_bench.errors import InputError, warn
from tab_bench.fileio.text_tables import find_column

if TYPE_CHECKING:
    import pandas as pd

_FEW_TRIPLETS = 30
MAX_UNITS = 100  # more values of a column are left out in this many random groups


class Interval(NamedTuple):
    low: float
    high: float


class Confusion(NamedTuple):
    """Two values of the `on` label, with the mean error of both orders."""

    first: Any
    second: Any
    error: float
    n_triplets: int


class Result:
    """The outcome of `score`. Errors are fractions, and a tie counts half."""

    def __init__(self, table: CellTable, settings: Mapping[str, Any]) -> None:
        self._table, self.settings = table, dict(settings)
        self._averaging = Averaging(table, settings["levels"], settings["weighted"])
        self.error_rate = self._averaging.mean()
        self.n_cells, self.n_triplets = int(np.count_nonzero(table.sizes)), int(table.sizes.sum())

    def __repr__(self) -> str:
        return f"ABX error rate {self.error_rate:.4%} ({self.n_cells:,} cells, {self.n_triplets:,} triplets)"

    def cells(self) -> pd.DataFrame:
        """Return a row for each cell: the labels of A, those of B and X where they differ, `score` and `size`."""
        import pandas as pd

        columns, order = self._table.sorted_columns()
        labels = {name: column.values(order) for name, column in columns.items()}
        return pd.DataFrame(
            {**labels, "score": self._table.errors[order], "size": self._table.sizes[order]}
        ).infer_objects()

    def write_cells(self, path: str | os.PathLike[str]) -> None:
        """Write what `cells` returns."""
        write_chunks(path, self._table.csv_chunks())

    def collapse(self, levels: Levels = None, *, weighted: bool = False) -> float:
        """Return the error rate under other levels than the task's."""
        return self._averaged(levels, weighted).mean()

    def details(self, levels: Levels = None) -> pd.DataFrame:
        """Return the rows that are left after the levels, by default the task's. The error rate is their mean."""
        import pandas as pd

        table, averaging = self._table, self._averaging if levels is None else self._averaged(levels, False)
        if len(averaging.names) == 1 + len(table.by) + len(table.across):
            return self.cells()
        labels = {name: table.labels[name].values(table.a[averaging.cells]) for name in averaging.names}
        labels[f"{table.on}_b"] = table.labels[table.on].values(table.b[averaging.cells])
        return pd.DataFrame({**labels, "score": averaging.rows(), "size": averaging.row_sizes()}).infer_objects()

    def interval(self, resample: str | None = None, confidence: float = 0.95) -> Interval:
        """Return an interval for the error on other speakers, or other values of the by or across column `resample`."""
        column = self._resampled(resample)
        left_out = self._usable_left_out(column)
        return Interval(*jackknife.rate_interval(self.error_rate, left_out, _checked(confidence)))

    def confusions(self, n: int | None = None) -> pd.DataFrame:
        """Return the `n` pairs of `on` values with the highest error, or all of them."""
        import pandas as pd

        return pd.DataFrame(self.most_confused(n), columns=list(Confusion._fields))

    def write_confusions(self, path: str | os.PathLike[str]) -> None:
        """Write what `confusions` returns."""
        *labels, errors, sizes = zip(*self.most_confused(), strict=True)
        rows = np.arange(len(sizes))
        columns = [Column(np.array(values, object), rows) for values in labels]
        write_chunks(path, table_chunks(Confusion._fields, columns, [np.array(errors), np.array(sizes)], rows, ","))

    def plot_confusions(self, path: str | os.PathLike[str]) -> None:
        """Draw the error for each value of A and X against each of B, as PNG, PDF or SVG by the path's ending."""
        from tab_bench.abx.outputs import draw_heat_map

        draw_heat_map(Path(path), self._table.on, *errors_by_pair(self))

    def _averaged(self, levels: Levels, weighted: bool) -> Averaging:
        table = self._table
        return Averaging(table, parse_levels(levels, weighted, [*table.by, *table.across], self._name_of), weighted)

    def _name_of(self, column: str) -> str:
        return find_column(str(column).removeprefix("#"), list(self._table.labels))

    def _resampled(self, column: str | None) -> str:
        return str(resampled_column(self.settings, column and self._name_of(column), required=True))

    def _left_out(self, name: str) -> dict[str, float]:
        """Return the error rate without each value of a column, as A and B and as X."""
        table, column = self._table, self._table.labels[name]
        is_used = np.zeros(len(column.levels), bool)
        codes = column.codes.astype(np.min_scalar_type(len(is_used)))
        of_a, of_x = codes[table.a], codes[table.x]
        is_used[of_a[table.sizes > 0]] = is_used[of_x[table.sizes > 0]] = True
        units = {str(column.levels[code]): code for code in np.flatnonzero(is_used).tolist()}
        if len(units) > MAX_UNITS:
            groups = np.zeros(len(is_used), np.uint8)
            groups[is_used] = np.random.default_rng(0).permutation(len(units)) % MAX_UNITS
            of_a, of_x, units = groups[of_a], groups[of_x], {f"group {i}": i for i in range(MAX_UNITS)}
        return {key: self._averaging.mean(np.flatnonzero((of_a == i) | (of_x == i))) for key, i in units.items()}

    def _usable_left_out(self, name: str) -> list[float]:
        left_out = list(self._left_out(name).values())
        if any(map(math.isnan, left_out)):
            warn(f"{name} has too few values ({len(left_out)}) for an interval: without one, no triplet is left.")
        elif len(left_out) < jackknife.FEW_UNITS:
            warn(
                f"the interval rests on only {len(left_out)} values of {name}. With too few, below "
                f"{jackknife.FEW_UNITS}, it is wide and may be wrong more often than it says."
            )
        return left_out if len(left_out) > 1 else [math.nan] * 2

    @cached_property
    def _by_pair(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The codes of A's and B's `on` label, the error and the size of each ordered pair."""
        table, averaging = self._table, self._averaging
        errors, sizes, on = averaging.rows(), averaging.row_sizes(), table.labels[table.on].codes
        cells, errors, sizes = (values[sizes > 0] for values in (averaging.cells, errors, sizes))
        return _means_by(on[table.a[cells]], on[table.b[cells]], errors, sizes, self.settings["weighted"])

    def most_confused(self, n: int | None = None) -> list[Confusion]:
        """Like `confusions`, as a list."""
        a, b, errors, sizes = self._by_pair
        a, b, errors, sizes = _means_by(np.minimum(a, b), np.maximum(a, b), errors, sizes, self.settings["weighted"])
        # One wrong triplet of one must not top a short list.
        few = _FEW_TRIPLETS * self.settings.get("n_seeds", 1)  # each seed may draw the same ones
        is_scarce = (sizes < min(few, np.median(sizes))) & (n is not None)
        worst, levels = np.lexsort([-sizes, -errors, is_scarce])[:n], self._table.labels[self._table.on].levels
        columns = levels[a[worst]], levels[b[worst]], errors[worst].tolist(), sizes[worst].tolist()
        return [Confusion(*row) for row in zip(*columns, strict=True)]


def cells_csv(result: Result) -> bytes:
    return b"".join(result._table.csv_chunks())


def errors_by_pair(result: Result) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the values of the `on` label, the positions in them of A's and B's, and each such pair's error."""
    return result._table.labels[result._table.on].levels, *result._by_pair[:3]


def pairs_over_seeds(results: Iterable[Result]) -> Result:
    """Return a result whose confusions are the means of those of one task's seeds.

    It has a cell for each pair of labels and seed. The cells of all seeds might not fit in memory together.
    """
    code_of: dict[Any, int] = {}
    by_seed = []
    for result in results:
        labels = result._table.labels[result._table.on].levels
        codes = np.array([code_of.setdefault(label, len(code_of)) for label in labels])
        a, b, errors, sizes = result._by_pair
        by_seed.append((codes[a], codes[b], errors, sizes))
        settings = result.settings
    a, b, errors, sizes = (np.concatenate(columns) for columns in zip(*by_seed, strict=True))
    on = settings["on"]
    column = Column(np.array(list(code_of), object), np.arange(len(code_of)))
    table = CellTable(on, [], [], {on: column}, a, b, a, errors, sizes)
    return Result(table, {**settings, "by": [], "across": [], "levels": [], "n_seeds": len(by_seed)})


def errors_without_each(result: Result, column: str) -> dict[str, float]:
    return result._left_out(column)


def resampled_column(settings: Mapping[str, Any], chosen: str | None = None, required: bool = False) -> str | None:
    """Return the column to resample: the chosen one, else the speaker, else a last level that is one column."""
    columns, levels = [*settings["by"], *settings["across"]], settings["levels"]
    if chosen is not None and chosen not in columns:
        raise InputError(
            f"only a by or across column can be resampled ({', '.join(columns) or 'there is none'}), not {chosen!r}."
        )
    speakers = [name for name in columns if name.casefold() in SPEAKER_COLUMNS]
    name = chosen or next(iter(speakers), levels[-1][0] if levels and len(levels[-1]) == 1 else None)
    if name is None and required:
        raise InputError(
            "the task has no speakers to resample. Name a by or across column with --resample (resample=)."
        )
    return name


def _means_by(
    a: np.ndarray, b: np.ndarray, errors: np.ndarray, sizes: np.ndarray, weighted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    pairs, n = combine([a, b], len(a))
    weights, rows = sizes if weighted else np.ones(len(a)), representatives(pairs, n)
    means = np.bincount(pairs, errors * weights) / np.bincount(pairs, weights)
    return a[rows], b[rows], means, np.bincount(pairs, sizes).astype(np.int64)


def _checked(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise InputError(f"the confidence must lie between 0 and 1, as 0.95 does, got {confidence!r}.")
    return confidence


@dataclass(frozen=True, repr=False)
class Comparison:
    """`difference` is the first error rate minus the second, so a negative one favours the first features."""

    first: float
    second: float
    difference: float
    low: float
    high: float
    p_value: float
    resampled: str
    confidence: float

    def lines(self, first: str = "first", second: str = "second") -> list[str]:
        """Describe it, with these names for the features."""
        lines = [
            f"{first}: {self.first:.4%}",
            f"{second}: {self.second:.4%}",
            f"Difference: {100 * self.difference:+.4f} points",
        ]
        if math.isnan(self.low):
            return [*lines, f"There are too few values of {self.resampled} to test that."]
        better = first if self.high < 0 else second if self.low > 0 else None
        return [
            *lines,
            f"{100 * self.confidence:g}% interval: {100 * self.low:+.4f} to {100 * self.high:+.4f}, "
            f"by resampling {self.resampled} (p = {self.p_value:.2g})",
            f"Better: {better}" if better else "They cannot be told apart.",
        ]

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def compare(first: Result, second: Result, resample: str | None = None, confidence: float = 0.95) -> Comparison:
    """Compare two results on one task, resampling the same speakers, or values of `resample`, for both."""
    tables, shared = (first._table, second._table), ("on", "by", "across", "levels", "weighted")
    if any(first.settings[key] != second.settings[key] for key in shared) or not all(
        np.array_equal(*arrays)
        for arrays in zip(
            *([t.a, t.b, t.x, t.sizes, *(c.values() for c in t.labels.values())] for t in tables), strict=True
        )
    ):
        raise InputError("the two results come from different tasks, so they cannot be paired.")
    column, difference = first._resampled(resample), first.error_rate - second.error_rate
    left_out = np.subtract(first._usable_left_out(column), list(second._left_out(column).values())).tolist()
    test = jackknife.difference_test(difference, left_out, _checked(confidence))
    return Comparison(first.error_rate, second.error_rate, difference, *test, column, confidence)
