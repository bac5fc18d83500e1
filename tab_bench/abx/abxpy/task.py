"""The first step: from an item file to the triplets, pairs and regressors of a task file."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO

import h5py
import numpy as np
from h5py import h5a, h5g, h5s, h5t

from tab_bench.abx.abxpy.expressions import Code, Expression, Regressors
from tab_bench.abx.abxpy.files import CHUNK, ESCAPED, Marking, block_of_rows, write_item_tables
from tab_bench.abx.cells import Cells, find_cells
from tab_bench.abx.hdf5 import UTF8_NAMES, StackWriter, new_file
from tab_bench.abx.indexing import bounds, combine, distinct, expand, ordered, run_bounds
from tab_bench.abx.item_files import read_items
from tab_bench.abx.items import Items, Spans
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.task import Names, roles
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, unknown, whole_number
from tab_bench.fileio.user_files import without_compression


@dataclass(frozen=True)
class Blocks:
    items: Items
    by: Sequence[str]
    order: np.ndarray  # the items, by block and then as in their table
    start: np.ndarray  # bounds of the blocks in `order`
    block_of: np.ndarray  # for each item of the table
    number_of: np.ndarray  # within its block

    @classmethod
    def of(cls, items: Items, chosen: np.ndarray, by: Sequence[str]) -> "Blocks":
        blocks, _ = combine([items.labels[name].codes[chosen] for name in by], len(chosen))
        order, sizes = chosen[ordered(blocks)], np.bincount(blocks)
        block_of, number_of = np.zeros((2, len(items)), np.int64)
        block_of[order], number_of[order] = expand(np.zeros_like(sizes), sizes)
        return cls(items, by, order, bounds(sizes), block_of, number_of)

    def names(self, blocks: np.ndarray) -> list[str]:
        columns = [self.items.labels[name].values(self.order[self.start[blocks]]) for name in self.by]
        return [str(row[0] if len(row) == 1 else row) for row in zip(*columns, strict=True)] or ["0"]

    def members(self, blocks: np.ndarray) -> np.ndarray:
        return self.order[expand(self.start[blocks], np.diff(self.start)[blocks])[1]]


_LISTED_UP_TO = 256  # a cell's triplets beyond the threshold; with more, drawing is faster than listing


class Chunk(NamedTuple):
    cell: np.ndarray  # rising, and before extra regressors split it
    items: np.ndarray  # (triplets, 3): A, B and X, as rows of the item table
    regressors: np.ndarray  # (triplets, regressors)

    def at(self, rows: np.ndarray) -> "Chunk":
        return Chunk(*(column[rows] for column in self))


class Listing:
    """The cells with the groups `a`, `b` and `x`, in that order. With `most`, large cells give only a draw."""

    def __init__(self, cells: Cells, groups: np.ndarray, most: int | None = None, seed: int = 0) -> None:
        self._cells, self._groups, self._most, self._seed = cells, groups, most, seed
        self._sizes = cells.sizes(*groups)
        self._is_drawn = self._sizes > (np.inf if most is None else most + _LISTED_UP_TO)
        self._starts = bounds(np.where(self._is_drawn, most or 0, self._sizes))
        self.n_triplets = int(self._starts[-1])

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each triplet's cell, and its items."""
        for start in range(0, self.n_triplets, CHUNK):
            stop = min(start + CHUNK, self.n_triplets)
            low, high = self._starts.searchsorted(start, "right") - 1, self._starts.searchsorted(stop)
            edges = np.clip(self._starts[low : high + 1], start, stop)
            cell, number = expand(edges[:-1] - self._starts[low:high], np.diff(edges))
            for i in np.flatnonzero(self._is_drawn[low:high]).tolist():
                own = number[edges[i] - start : edges[i + 1] - start]
                rng = np.random.default_rng([self._seed, 1, int(low + i)])
                own[:] = rng.choice(self._sizes[low + i], self._most, replace=False)[own]
            yield cell + low, self._items(cell + low, number)

    def _items(self, cell: np.ndarray, number: np.ndarray) -> np.ndarray:
        groups, group_start = self._groups[:, cell], self._cells.group_start
        first, is_shared = group_start[groups], groups[0] == groups[2]
        sizes = group_start[groups + 1] - first
        number, b = np.divmod(number, sizes[1])
        x, a = np.divmod(number, sizes[0] - is_shared)
        return self._cells.order[first + np.array([a + (is_shared & (a >= x)), b, x])].T


def thinned(chunks: Iterable[Chunk], most: int, seed: int) -> Iterator[Chunk]:
    """Keep the `most` triplets of each cell that get the lowest random keys."""
    rng, held, held_keys = np.random.default_rng([seed, 0]), None, np.empty(0)
    for chunk in chunks:
        keys = np.append(held_keys, rng.random(len(chunk.cell)))
        if held is not None:
            chunk = Chunk(*map(np.concatenate, zip(held, chunk, strict=True)))
        cell, _ = combine([chunk.cell, *chunk.regressors.T], len(keys))
        order = np.lexsort([keys, cell])
        edges = run_bounds(cell[order])
        kept = order[expand(edges[:-1], np.minimum(np.diff(edges), most))[1]]
        is_open = chunk.cell[kept] == chunk.cell[-1]  # the last cell may go on in the next chunk
        held, held_keys = chunk.at(kept[is_open]), keys[kept[is_open]]
        if not is_open.all():
            yield chunk.at(kept[~is_open])
    if held is not None:
        yield held


LAYOUTS = ("flat", "per-block")
_TRIPLETS_A_BLOCK = 5000  # take as long to write as the groups of one block


class _Spool:
    def __init__(self, file: IO[bytes], width: int, dtype: np.dtype) -> None:
        self._file, self._width, self._dtype = file, width, dtype

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self._dtype).data)

    def __iter__(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        while content := self._file.read(CHUNK * self._width * self._dtype.itemsize):
            yield np.frombuffer(content, self._dtype).reshape(-1, self._width)


def write_task(
    path: Path,
    layout: str,
    blocks: Blocks,
    regressors: Regressors,
    chunks: Iterable[Chunk],
    tmpdir: PathLike | None,
    workers: Workers,
) -> None:
    names, n_items = regressors.names(layout), np.diff(blocks.start)
    item_type = np.min_scalar_type(-n_items.max() if layout == "flat" else n_items.max())
    pair_type = np.dtype(np.int64) if layout == "flat" else np.min_scalar_type(n_items.max() ** 2)
    forms = (3, item_type), (1, pair_type), (len(names), np.min_scalar_type(regressors.most_levels()))
    with new_file(path) as file, ExitStack() as stack:
        folder = tmpdir or Path(file.filename).parent  # the system's folder may live in memory
        triplets, pairs, numbers = (_Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder)), *f) for f in forms)
        n_triplets, n_pairs = _spool(blocks, chunks, triplets, pairs, numbers)
        if not len(used := np.flatnonzero(n_triplets)):
            raise InputError("the task has no triplet that passes its filters.")
        n_items, n_triplets, n_pairs, labels = n_items[used], n_triplets[used], n_pairs[used], blocks.names(used)
        keys = _keys(file, labels)
        workers.start("Writing", 2 * len(used) + n_triplets.sum() / _TRIPLETS_A_BLOCK)
        assert blocks.items.spans
        members, item_start, triplet_start = blocks.members(used), bounds(n_items), bounds(n_triplets)
        spans = Spans(blocks.items.spans.files.at(members), blocks.items.spans.times[:, members])
        write_item_tables(file.create_group("feat_dbs"), keys, spans, item_start, workers.advance)

        def writer(name: str, sizes: np.ndarray, width: int, dtype: np.dtype) -> StackWriter:
            group = file.create_group(name, track_order=True)  # the order of the blocks, where `bys` is absent
            if layout == "flat":
                return StackWriter(group, ["data"], [sizes.sum()], width, dtype)
            return StackWriter(group, keys, sizes.tolist(), width, dtype)

        out, marking, row = writer("triplets", n_triplets, *forms[0]), Marking(labels, spans), 0
        for rows in triplets:
            out.append(rows)
            marking.add(rows + item_start[block_of_rows(triplet_start, row, row + len(rows)), None])
            row += len(rows)
            workers.advance(len(rows) / _TRIPLETS_A_BLOCK)
        out = writer("unique_pairs", n_pairs, *forms[1])
        for rows in pairs:
            out.append(rows)
        _write_index(file, layout, keys, n_items, triplet_start, bounds(n_pairs))
        _write_regressors(file.create_group("regressors"), keys, n_triplets, regressors, names, numbers, workers)
        file.attrs.update(marking.marks()._asdict())


def _spool(blocks: Blocks, chunks: Iterable[Chunk], triplets: _Spool, pairs: _Spool, numbers: _Spool) -> np.ndarray:
    """Fill the spools, and return each block's triplets and pairs. Only the last block's pairs stay in memory."""
    n_items = np.diff(blocks.start)
    key_start, counts = bounds(n_items**2), np.zeros((2, len(n_items)), np.int64)
    pending, open_block = list[np.ndarray](), 0

    def flush(stop: int) -> np.ndarray:
        keys = distinct(np.concatenate(pending))
        done, rest = np.split(keys, [keys.searchsorted(key_start[stop])])
        block = key_start.searchsorted(done, "right") - 1
        pairs.append(done - key_start[block])
        counts[1] += np.bincount(block, minlength=len(n_items))
        return rest

    for chunk in chunks:
        block, items = blocks.block_of[chunk.items[:, 0]], blocks.number_of[chunk.items]
        triplets.append(items)
        numbers.append(chunk.regressors)
        counts[0] += np.bincount(block, minlength=len(n_items))
        pending.append(distinct((items[:, :2] + (key_start[block] + n_items[block] * items[:, 2])[:, None]).ravel()))
        if block[-1] > open_block or sum(map(len, pending)) > 2 * len(pending[0]) + CHUNK:
            pending, open_block = [flush(block[-1])], block[-1]
    if pending:
        flush(len(n_items))
    return counts


def _keys(file: h5py.File, labels: list[str]) -> list[str]:
    """Return the blocks' names in the file, where a slash would start a group and a dot means the group itself."""
    if not any("/" in label or "\0" in label or label == "." for label in labels):
        return labels
    file.attrs[ESCAPED] = True
    escapes = str.maketrans({character: f"%{ord(character):02X}" for character in "%/\0"})
    return ["%2E" if label == "." else label.translate(escapes) for label in labels]


def _write_index(
    file: h5py.File, layout: str, keys: list[str], bases: np.ndarray, triplet_start: np.ndarray, pair_start: np.ndarray
) -> None:
    values, space = bases[:, None], h5s.create(h5s.SCALAR)
    if layout == "flat":
        file["bys"] = np.array(keys, h5py.string_dtype())
        file["triplets/by_index"] = np.column_stack([triplet_start[:-1], triplet_start[1:]])
        values, space = np.column_stack([bases, pair_start[:-1], pair_start[1:]]), h5s.create_simple((3,))
    group = file["unique_pairs"]
    for key, value in zip(keys, values, strict=True):
        h5a.create(group.id, key.encode(), h5t.NATIVE_INT64, space).write(value, h5t.NATIVE_INT64)


def _write_regressors(
    group: h5py.Group,
    keys: list[str],
    sizes: np.ndarray,
    regressors: Regressors,
    names: Sequence[str],
    numbers: _Spool,
    workers: Workers,
) -> None:
    """What is the same for all blocks is stored once, and each block has hard links to it."""
    columns, indexes = [regressors.column(name) for name in names], group.create_group(None)
    for name, column in zip(names, columns, strict=True):
        is_text = isinstance(column.levels[0], str)
        indexes[name] = np.array(column.levels.tolist(), h5py.string_dtype() if is_text else None)
    listed = group.create_dataset(None, data=np.array(names, h5py.string_dtype()))
    shared = dict.fromkeys(
        [b"indexed_datasets", b"indexed_datasets_indexes", b"non_fused_datasets", b"managed_datasets"], listed
    )
    shared |= {
        b"indexes": indexes,
        b"indexed_cumudims": group.create_dataset(None, data=np.arange(1, len(names) + 1, dtype="u8")),
    }
    no, scalar = np.array(False), h5s.create(h5s.SCALAR)
    boolean = h5t.py_create(no.dtype, logical=True)
    for key in keys:
        own = h5g.create(group.id, key.encode(), UTF8_NAMES)
        for link, target in shared.items():
            h5py.h5o.link(target.id, own, link)
        for attribute in (b"empty", b"sorted"):
            h5a.create(own, attribute, boolean, scalar).write(no, boolean)
        workers.advance(1)
    dtype = np.min_scalar_type(max(len(column.levels) for column in columns))
    out = StackWriter(group, [f"{key}/indexed_data" for key in keys], sizes.tolist(), len(names), dtype)
    for rows in numbers:
        out.append(np.column_stack([column.codes[own] for column, own in zip(columns, rows.T, strict=True)]))


class Task:
    """The triplets of `db_name`, an item file or a DataFrame, that pass all `filters`."""

    def __init__(
        self,
        db_name: Any,
        on: str,
        across: Names = None,
        by: Names = None,
        filters: Code | Iterable[Code] | None = None,
        regressors: Code | Iterable[Code] | None = None,
        verbose: bool = False,
    ) -> None:
        self._path = Path(db_name) if isinstance(db_name, str | os.PathLike) else None
        self._items = items = read_items(db_name)
        if items.spans is None:
            raise InputError(f"{items.origin} needs the columns `#file`, `onset` and `offset`.")
        self.on, self.by, self.across = conditions = roles(items, on, by, across)
        self._verbose = verbose
        self._regressors = Regressors(items, *conditions, _listed(regressors))
        expressions = [Expression("filter", code, items, *conditions) for code in _listed(filters)]
        self._filters = [expression for expression in expressions if expression.is_on_triplets]
        used = [*self.by, *self._regressors.columns, *(name for each in expressions for name in each.columns)]
        chosen = items.labelled(used)
        self._blocks = Blocks.of(items, chosen, self.by)  # before the filters, which never renumber items
        for expression in expressions:
            if not expression.is_on_triplets and len(chosen):
                chosen = chosen[expression.passes(chosen[:, None])]
        self._cells = cells = find_cells(items, chosen, *conditions)
        self._leaders = leaders = cells.order[cells.group_start[:-1]]
        groups = np.array(cells.groups())
        on_codes, *across_codes = (items.labels[name].codes[leaders] for name in (self.on, *self.across))
        rank = np.argsort(ordered(self._blocks.block_of[leaders], on_codes, *across_codes))
        self._groups = groups[:, ordered(*rank[groups])]

    @cached_property
    def stats(self) -> dict[str, int]:
        """The numbers of triplets, of groups of items that agree in `by`, `on` and `across`, and of `by` blocks."""
        listing = Listing(self._cells, self._groups)
        with Workers(1, progress=True) as workers:
            n = sum(len(cell) for cell, _ in self._passing(listing, workers)) if self._filters else listing.n_triplets
        n_by_levels = len(np.unique(self._blocks.block_of[self._leaders]))
        return {"nb_triplets": n, "nb_blocks": len(self._leaders), "nb_by_levels": n_by_levels}

    def print_stats(self, file: TextIO | None = None) -> None:
        print(self, file=file)

    def __str__(self) -> str:
        conditions = {"on": [self.on], "across": self.across, "by": self.by}
        lines = [f"{role}: {', '.join(names)}" for role, names in conditions.items() if names]
        return "\n".join([*lines, *(f"{name}: {n}" for name, n in self.stats.items())])

    def generate_triplets(
        self,
        output: PathLike | None = None,
        threshold: int | None = None,
        tmpdir: PathLike | None = None,
        seed: int | None = None,
        *,
        layout: str = "flat",
        overwrite: bool = False,
    ) -> Path:
        """Write the task file, by default `<stem>.abx`, with at most `threshold` random triplets of each cell."""
        if layout not in LAYOUTS:
            raise unknown("layout", layout, LAYOUTS)
        most = None if threshold is None else whole_number("the threshold", threshold, 1, sys.maxsize)
        seed = whole_number("the seed", 0 if seed is None else seed, 0)
        if output is None and self._path is None:
            raise InputError("name the task file: items in memory give it no name.")
        if tmpdir is not None and not os.path.isdir(tmpdir):
            raise InputError(f"{tmpdir}: no such folder for temporary files.")
        inputs = [self._path] if self._path else []
        path = output_path(output or without_compression(inputs[0]).with_suffix(".abx"), inputs, overwrite)
        may_draw = not self._filters and not self._regressors.splits_cells
        listing = Listing(self._cells, self._groups, most if may_draw else None, seed)
        names = self._regressors.names(layout)
        with Workers(1, progress=True) as workers:
            chunks: Iterable[Chunk] = (
                Chunk(cell, items, np.column_stack([self._regressors.numbers(name, items) for name in names]))
                for cell, items in self._passing(listing, workers)
            )
            chunks = chunks if most is None else thinned(chunks, most, seed)
            write_task(path, layout, self._blocks, self._regressors, chunks, tmpdir, workers)
        if self._verbose:
            self.print_stats()
        return path

    def _passing(self, listing: Listing, workers: Workers) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        workers.start("Listing triplets", listing.n_triplets)
        for cell, items in listing:
            n_listed = len(cell)
            for expression in self._filters:
                if len(cell):
                    passes = expression.passes(items)
                    cell, items = cell[passes], items[passes]
            if len(cell):
                yield cell, items
            workers.advance(n_listed)


def _listed(codes: Code | Iterable[Code] | None) -> list[Code]:
    return [codes] if isinstance(codes, str | os.PathLike) or callable(codes) else list(codes or ())
