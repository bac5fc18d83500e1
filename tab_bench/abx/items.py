"""A table of items, which are stretches of files with labels, and its form as plain data for storing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
import numpy as np

from tab_bench.errors import InputError, count, warn
from tab_bench.fileio.store_files import digest
from tab_bench.fileio.text_tables import find_column

MISSING = -1
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+(e[-+][0-9][0-9])?)?")
_ANY_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


class Texts(NamedTuple):
    """A column as it was written: its distinct cells, and each row's position among them."""

    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Texts":
        numbers = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(numbers), np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells)))


@dataclass(frozen=True)
class Column:
    """The sorted distinct values of a label, and each row's position among them."""

    levels: np.ndarray  # of Python's own int, float or str
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Texts, *, typed: bool = True) -> "Column":
        """An empty cell is missing. The column holds numbers if no cell changes by that."""
        texts, codes = cells
        filled = [text for text in texts if text]
        values: Sequence[Any] = filled
        if typed and all(map(_INTEGER.fullmatch, filled)):
            values = list(map(int, filled))
        elif typed and all(map(_DECIMAL.fullmatch, filled)) and len(set(map(float, filled))) == len(filled):
            values = list(map(float, filled))
        keys = values
        if values is filled and all(map(_ANY_NUMBER.fullmatch, filled)):  # such as 007, which stays text
            keys = [(float(text), text) for text in filled]
        order = sorted(range(len(filled)), key=keys.__getitem__)
        rank = {filled[i]: position for position, i in enumerate(order)}
        recoded = np.array([rank.get(text, MISSING) for text in texts], np.int64)[codes]
        return cls(np.array([values[i] for i in order], object), recoded)

    def at(self, rows: np.ndarray) -> "Column":
        return Column(self.levels, self.codes[rows])

    def values(self, rows: Any = slice(None)) -> np.ndarray:
        """Return the values of these rows, with None for a missing one."""
        return np.append(self.levels, [None])[self.codes[rows]]


@dataclass(frozen=True)
class Spans:
    """Where the items lie. `exact` has, by their place in `times`, those with more digits than a float keeps."""

    files: Column
    times: np.ndarray  # (2, items): onsets and offsets
    exact: Mapping[tuple[int, int], str] = field(default_factory=dict)


@dataclass(frozen=True)
class Items:
    origin: str  # what messages call the table
    labels: Mapping[str, Column]
    spans: Spans | None  # None if the features have one entry for each item
    lines: np.ndarray  # each item's line in its file, or row in its table
    line_word: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    def name_of(self, column: str) -> str:
        """Return the label that a user means by `column`, with or without its `#`."""
        try:
            return find_column(str(column).removeprefix("#"), self.names)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None

    def describe(self, item: int) -> str:
        place = f"{self.origin}, {self.line_word} {self.lines[item]}"
        if self.spans is None:
            return f"the item of {place}"
        onset, offset = self.spans.times[:, item].tolist()
        return f"the item of {place} ({self.spans.files.values(item)} from {onset!r} to {offset!r})"

    def labelled(self, names: Sequence[str], quietly: bool = False) -> np.ndarray:
        """Return the items that have all of these labels, and warn of the others."""
        is_whole = np.ones(len(self), bool)
        for name in names:
            lacking = np.flatnonzero(is_whole & (self.labels[name].codes == MISSING))
            if len(lacking) and not quietly:
                warn(f"left out {count(len(lacking), 'item')} with no {name}, such as {self.describe(lacking[0])}.")
            is_whole[lacking] = False
        return np.flatnonzero(is_whole)


def items_to_plain(items: Items) -> dict[str, Any]:
    """Return what was read as plain data, which does not depend on how a file was spelled."""
    return {
        "origin": items.origin,
        "line_word": items.line_word,
        "lines": items.lines.astype("<i8").tobytes(),
        **_content(items, items.names),
    }


def items_from_plain(stored: Mapping[str, Any]) -> Items:
    lines, spans = np.frombuffer(stored["lines"], "<i8"), stored["spans"]

    def column(plain: Mapping[str, Any]) -> Column:
        codes = np.frombuffer(plain["codes"], "<i4").astype(np.int64)
        if len(codes) != len(lines) or not -1 <= codes.min() <= codes.max() < len(plain["levels"]):
            raise InputError("a column does not fit the items")
        return Column(np.array(plain["levels"], object), codes)

    if spans:
        times = np.frombuffer(spans["times"], "<f8").reshape(2, len(lines))
        spans = Spans(column(spans["files"]), times, {(side, i): text for side, i, text in spans["exact"]})
    labels = {name: column(plain) for name, plain in stored["labels"].items()}
    return Items(stored["origin"], labels, spans, lines, stored["line_word"])


def items_digest(items: Items, labels: Iterable[str]) -> str:
    """Digest the items' places and these labels."""
    return digest(msgpack.packb(_content(items, sorted(set(labels)))))


def _content(items: Items, labels: Iterable[str]) -> dict[str, Any]:
    spans = items.spans and {
        "files": _plain(items.spans.files),
        "times": items.spans.times.astype("<f8").tobytes(),
        "exact": sorted([*place, text] for place, text in items.spans.exact.items()),
    }
    return {"labels": {name: _plain(items.labels[name]) for name in labels}, "spans": spans}


def _plain(column: Column) -> dict[str, Any]:
    return {"levels": column.levels.tolist(), "codes": column.codes.astype("<i4").tobytes()}
