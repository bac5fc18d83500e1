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

from tab_bench.abx.abxpy.expressions import A, Code, Expression, Regressors, X
from tab_bench.abx.abxpy.files import CHUNK, ESCAPED, Hasher, block_of_rows, chunks, write_item_tables
from tab_bench.abx.cells import Cells, find_cells
from tab_bench.abx.hdf5 import UTF8_NAMES, StackWriter, new_file
from tab_bench.abx.indexing import bounds, combine, distinct, expand, ordered, overlap, sample_groups
from tab_bench.abx.item_files import read_items
from tab_bench.abx.items import Items, Spans
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.task import Names, parse_roles
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, unknown, whole_number
from tab_bench.fileio.user_files import without_compression

LAYOUTS = ("flat", "per-block")
_LISTED_UP_TO = 256  # a cell's triplets beyond the threshold; with more, drawing is faster than listing
_TRIPLETS_A_BLOCK = 5000  # take as long to write as the groups of one block
_LISTS_OF_NAMES = (b"indexed_datasets", b"indexed_datasets_indexes", b"non_fused_datasets", b"managed_datasets")


class Task:
    """The triplets (A, B, X) of an item file, with ABXpy's arguments.

    Parameters
    ----------
    db_name : path or DataFrame
        The items: `#file`, `onset`, `offset` and labels.
    on : str
        The label that A and X share, and B does not.
    across : str or list of str, optional
        Labels that A and B share, and X does not.
    by : str or list of str, optional
        Labels that all three share.
    filters : str, path, callable or list of these, optional
        Code that a triplet must pass, such as `"[s == 'fast' for s in speed_X]"`, a `.py` file of such code, or a
        function with such parameters.
    regressors : str, path, callable or list of these, optional
        Labels that split the cells, such as `"speed_X"`, or code that computes one.
    verbose : bool, default False
        Print `stats` after writing the triplets.
    """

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
        self.on, self.by, self.across = conditions = parse_roles(items, on, by, across)
        self._verbose = verbose
        self._regressors = Regressors(items, *conditions, _listed(regressors))
        expressions = [Expression("filter", code, items, *conditions) for code in _listed(filters)]
        self._filters = [expression for expression in expressions if expression.is_on_triplets]
        used = [*self.by, *self._regressors.columns, *(name for each in expressions for name in each.columns)]
        chosen = items.labelled(used)
        self._blocks = _Blocks.of(items, chosen, self.by)  # before the filters, which never renumber items
        for expression in expressions:
            if not expression.is_on_triplets and len(chosen):
                chosen = chosen[expression.passes(chosen[:, None])]
        self._cells = find_cells(items, chosen, *conditions)
        # ABXpy lists the cells by block, and then by the on and across labels of A, B and X.
        leaders, groups = self._cells.leaders, np.array(self._cells.groups())
        on_codes, *across_codes = (items.labels[name].codes[leaders] for name in (self.on, *self.across))
        rank = np.argsort(ordered(self._blocks.block_of[leaders], on_codes, *across_codes))
        self._groups = groups[:, ordered(*rank[groups])]

    @cached_property
    def stats(self) -> dict[str, int]:
        """The numbers of triplets, of groups of items that agree in `by`, `on` and `across`, and of `by` blocks."""
        listing = _Listing(self._cells, self._groups)
        with Workers(1, progress=True) as workers:
            n = sum(len(cell) for cell, _ in self._passing(listing, workers)) if self._filters else listing.n_triplets
        blocks = self._blocks.block_of[self._cells.leaders]
        return {"nb_triplets": n, "nb_blocks": len(blocks), "nb_by_levels": len(np.unique(blocks))}

    def print_stats(self, file: TextIO | None = None) -> None:
        """Print the task's columns and `stats`.

        Parameters
        ----------
        file : text stream, optional
            By default, the standard output.
        """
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
        """Write the task file: the triplets, their regressors, and the pairs that they need.

        Parameters
        ----------
        output : path, optional
            By default, the item file's name with the ending `.abx`.
        threshold : int, optional
            Keep at most this many random triplets of each cell.
        tmpdir : path, optional
            The folder for temporary files. By default, that of `output`.
        seed : int, default 0
            Chooses the triplets for `threshold`.
        layout : {"flat", "per-block"}, default "flat"
            ABXpy 0.4 reads only "flat".
        overwrite : bool, default False
            Replace a file of that name.

        Returns
        -------
        Path
            The task file.
        """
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
        listing = _Listing(self._cells, self._groups, most if may_draw else None, seed)
        names = self._regressors.names(layout)
        with Workers(1, progress=True) as workers:
            triplets: Iterable[_Triplets] = (
                _Triplets(cell, items, np.column_stack([self._regressors.numbers(name, items) for name in names]))
                for cell, items in self._passing(listing, workers)
            )
            if most is not None:
                triplets = _thinned(triplets, most, seed)
            with new_file(path) as file:
                folder = tmpdir or Path(file.filename).parent  # the system's folder may live in memory
                _Writer(file, layout, self._blocks, self._regressors, workers).write(triplets, folder)
        if self._verbose:
            self.print_stats()
        return path

    def _passing(self, listing: "_Listing", workers: Workers) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield what the listing does, without the triplets that a filter drops."""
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


@dataclass(frozen=True)
class _Blocks:
    """The items that share their `by` labels, as ABXpy names and numbers them."""

    items: Items
    by: Sequence[str]
    order: np.ndarray  # the items, by block and then as in their table
    start: np.ndarray  # bounds of the blocks in `order`
    block_of: np.ndarray  # for each item of the table
    number_of: np.ndarray  # within its block

    @classmethod
    def of(cls, items: Items, chosen: np.ndarray, by: Sequence[str]) -> "_Blocks":
        blocks, _ = combine([items.labels[name].codes[chosen] for name in by], len(chosen))
        order, sizes = chosen[ordered(blocks)], np.bincount(blocks)
        block_of, number_of = np.zeros((2, len(items)), np.int64)
        block_of[order], number_of[order] = expand(np.zeros_like(sizes), sizes)
        return cls(items, by, order, bounds(sizes), block_of, number_of)

    def names(self, blocks: np.ndarray) -> list[str]:
        columns = [self.items.labels[name].values(self.order[self.start[blocks]]) for name in self.by]
        return [str(row[0] if len(row) == 1 else row) for row in zip(*columns, strict=True)] or ["0"]

    def spans(self, blocks: np.ndarray) -> Spans:
        """Return where the items of these blocks lie."""
        assert self.items.spans
        _, places = expand(self.start[blocks], np.diff(self.start)[blocks])
        return Spans(self.items.spans.files.at(self.order[places]), self.items.spans.times[:, self.order[places]])


class _Triplets(NamedTuple):
    cell: np.ndarray  # (triplets,): rising, and before extra regressors split it
    items: np.ndarray  # (triplets, 3): A, B and X, as rows of the item table
    regressors: np.ndarray  # (triplets, regressors)

    def at(self, rows: np.ndarray) -> "_Triplets":
        return _Triplets(*(column[rows] for column in self))


class _Listing:
    """The triplets of the cells whose A, B and X are the (3, cells) `groups`. With `most`, large cells give a draw."""

    def __init__(self, cells: Cells, groups: np.ndarray, most: int | None = None, seed: int = 0) -> None:
        self._cells, self._groups, self._most, self._seed = cells, groups, most, seed
        self._sizes = cells.sizes(*groups)
        self._is_drawn = self._sizes > (np.inf if most is None else most + _LISTED_UP_TO)
        self._starts = bounds(np.where(self._is_drawn, most or 0, self._sizes))
        self.n_triplets = int(self._starts[-1])

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each triplet's cell and its items, a chunk at a time."""
        for start, stop in chunks(0, self.n_triplets):
            cells, edges = overlap(self._starts, start, stop)
            position, number = expand(edges[:-1] - self._starts[cells], np.diff(edges))
            for i in np.flatnonzero(self._is_drawn[cells]).tolist():
                rng = np.random.default_rng([self._seed, 1, int(cells[i])])
                rows = slice(edges[i] - start, edges[i + 1] - start)
                number[rows] = rng.choice(self._sizes[cells[i]], self._most, replace=False)[number[rows]]
            yield cells[position], self._items(cells[position], number)

    def _items(self, cell: np.ndarray, number: np.ndarray) -> np.ndarray:
        """Return the (triplets, 3) items that have these numbers within their cells."""
        groups, group_start = self._groups[:, cell], self._cells.group_start
        first = group_start[groups]
        n_a, n_b, _ = group_start[groups + 1] - first
        x_is_among_a = groups[A] == groups[X]
        number, b = np.divmod(number, n_b)
        x, a = np.divmod(number, n_a - x_is_among_a)
        a += x_is_among_a & (a >= x)
        return self._cells.order[first + np.array([a, b, x])].T


def _thinned(listed: Iterable[_Triplets], most: int, seed: int) -> Iterator[_Triplets]:
    """Keep the `most` triplets of each cell that get the lowest random keys."""
    rng = np.random.default_rng([seed, 0])
    held, held_keys = None, np.empty(0)  # the last cell, which may go on in the next chunk
    for chunk in listed:
        keys = np.append(held_keys, rng.random(len(chunk.cell)))
        if held is not None:
            chunk = _Triplets(*map(np.concatenate, zip(held, chunk, strict=True)))
        cell, _ = combine([chunk.cell, *chunk.regressors.T], len(keys))
        kept = sample_groups(cell, keys, most)
        is_last = chunk.cell[kept] == chunk.cell[-1]
        held, held_keys = chunk.at(kept[is_last]), keys[kept[is_last]]
        if not is_last.all():
            yield chunk.at(kept[~is_last])
    if held is not None:
        yield held


class _Spool:
    """Rows that wait in a temporary file."""

    def __init__(self, file: IO[bytes], width: int, dtype: np.dtype) -> None:
        self._file, self.width, self.dtype = file, width, dtype

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self.dtype).data)

    def __iter__(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        while content := self._file.read(CHUNK * self.width * self.dtype.itemsize):
            yield np.frombuffer(content, self.dtype).reshape(-1, self.width)


class _Writer:
    """Writes a task file. The rows are spooled until every size and level is known."""

    def __init__(self, file: h5py.File, layout: str, blocks: _Blocks, regressors: Regressors, workers: Workers) -> None:
        self._file, self._blocks, self._regressors, self._workers = file, blocks, regressors, workers
        self._is_flat, self._names = layout == "flat", regressors.names(layout)
        self._keys: list[str] = []  # the names in the file of the blocks that have triplets

    def write(self, listed: Iterable[_Triplets], folder: PathLike) -> None:
        file, blocks, n_items = self._file, self._blocks, np.diff(self._blocks.start)
        item_type = np.min_scalar_type(-n_items.max() if self._is_flat else n_items.max())
        pair_type = np.dtype(np.int64) if self._is_flat else np.min_scalar_type(n_items.max() ** 2)
        forms = (3, item_type), (1, pair_type), (len(self._names), np.min_scalar_type(self._regressors.most_levels()))
        with ExitStack() as stack:
            spools = [_Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder)), *form) for form in forms]
            triplets, pairs, numbers = spools
            n_triplets, n_pairs = self._spool(listed, triplets, pairs, numbers)
            used = np.flatnonzero(n_triplets)
            if not len(used):
                raise InputError("the task has no triplet that passes its filters.")
            n_items, n_triplets, n_pairs = n_items[used], n_triplets[used], n_pairs[used]
            item_start, triplet_start = bounds(n_items), bounds(n_triplets)
            labels, spans = blocks.names(used), blocks.spans(used)
            self._keys = self._escaped(labels)
            self._workers.start("Writing", 2 * len(used) + n_triplets.sum() / _TRIPLETS_A_BLOCK)
            write_item_tables(file.create_group("feat_dbs"), self._keys, spans, item_start, self._workers.advance)

            out, hasher, row = self._new_stack("triplets", n_triplets, triplets), Hasher(labels, spans), 0
            for rows in triplets:
                out.append(rows)
                hasher.add(rows + item_start[block_of_rows(triplet_start, row, row + len(rows)), None])
                row += len(rows)
                self._workers.advance(len(rows) / _TRIPLETS_A_BLOCK)
            out = self._new_stack("unique_pairs", n_pairs, pairs)
            for rows in pairs:
                out.append(rows)
            self._write_index(n_items, triplet_start, bounds(n_pairs))
            self._write_regressors(n_triplets, numbers)
            file.attrs.update(hasher.digests()._asdict())

    def _spool(self, listed: Iterable[_Triplets], triplets: _Spool, pairs: _Spool, numbers: _Spool) -> np.ndarray:
        """Fill the spools, and return (2, blocks) numbers of triplets and pairs."""
        n_items = np.diff(self._blocks.start)
        key_start = bounds(n_items**2)  # added to a block's pairs, it gives keys that no other block has
        n_triplets, n_pairs = counts = np.zeros((2, len(n_items)), np.int64)
        pending: list[np.ndarray] = []  # keys; only those of the last block stay in memory
        open_block = 0

        def spool_pairs_before(stop: int) -> np.ndarray:
            keys = distinct(np.concatenate(pending))
            done, rest = np.split(keys, [keys.searchsorted(key_start[stop])])
            block = key_start.searchsorted(done, "right") - 1
            pairs.append(done - key_start[block])
            n_pairs[:] += np.bincount(block, minlength=len(n_items))
            return rest

        for chunk in listed:
            block, items = self._blocks.block_of[chunk.items[:, A]], self._blocks.number_of[chunk.items]
            triplets.append(items)
            numbers.append(chunk.regressors)
            n_triplets += np.bincount(block, minlength=len(n_items))
            keys = items[:, :X] + (key_start[block] + n_items[block] * items[:, X])[:, None]
            pending.append(distinct(keys.ravel()))
            if block[-1] > open_block or sum(map(len, pending)) > 2 * len(pending[0]) + CHUNK:
                pending, open_block = [spool_pairs_before(block[-1])], block[-1]
        if pending:
            spool_pairs_before(len(n_items))
        return counts

    def _escaped(self, labels: list[str]) -> list[str]:
        """In HDF5, a slash would start a group, and a dot means the group itself."""
        if not any("/" in label or "\0" in label or label == "." for label in labels):
            return labels
        self._file.attrs[ESCAPED] = True
        escapes = str.maketrans({character: f"%{ord(character):02X}" for character in "%/\0"})
        return ["%2E" if label == "." else label.translate(escapes) for label in labels]

    def _new_stack(self, name: str, sizes: np.ndarray, like: _Spool) -> StackWriter:
        group = self._file.create_group(name, track_order=True)  # the order of the blocks, where `bys` is absent
        if self._is_flat:
            return StackWriter(group, ["data"], [sizes.sum()], like.width, like.dtype)
        return StackWriter(group, self._keys, sizes.tolist(), like.width, like.dtype)

    def _write_index(self, bases: np.ndarray, triplet_start: np.ndarray, pair_start: np.ndarray) -> None:
        values, space = bases[:, None], h5s.create(h5s.SCALAR)
        if self._is_flat:
            self._file["bys"] = np.array(self._keys, h5py.string_dtype())
            self._file["triplets/by_index"] = np.column_stack([triplet_start[:-1], triplet_start[1:]])
            values, space = np.column_stack([bases, pair_start[:-1], pair_start[1:]]), h5s.create_simple((3,))
        group = self._file["unique_pairs"]
        for key, value in zip(self._keys, values, strict=True):
            h5a.create(group.id, key.encode(), h5t.NATIVE_INT64, space).write(value, h5t.NATIVE_INT64)

    def _write_regressors(self, sizes: np.ndarray, numbers: _Spool) -> None:
        """What is the same for all blocks is stored once, and each block has hard links to it."""
        group, names = self._file.create_group("regressors"), self._names
        columns, indexes = [self._regressors.column(name) for name in names], group.create_group(None)
        for name, column in zip(names, columns, strict=True):
            is_text = isinstance(column.levels[0], str)
            indexes[name] = np.array(column.levels.tolist(), h5py.string_dtype() if is_text else None)
        shared = dict.fromkeys(_LISTS_OF_NAMES, group.create_dataset(None, data=np.array(names, h5py.string_dtype())))
        shared[b"indexes"] = indexes
        shared[b"indexed_cumudims"] = group.create_dataset(None, data=np.arange(1, len(names) + 1, dtype="u8"))
        false, scalar = np.array(False), h5s.create(h5s.SCALAR)
        boolean = h5t.py_create(false.dtype, logical=True)
        for key in self._keys:
            block = h5g.create(group.id, key.encode(), UTF8_NAMES)
            for link, target in shared.items():
                h5py.h5o.link(target.id, block, link)
            for attribute in (b"empty", b"sorted"):
                h5a.create(block, attribute, boolean, scalar).write(false, boolean)
            self._workers.advance(1)
        dtype = np.min_scalar_type(max(len(column.levels) for column in columns))
        out = StackWriter(group, [f"{key}/indexed_data" for key in self._keys], sizes.tolist(), len(names), dtype)
        for rows in numbers:
            out.append(np.column_stack([column.codes[rows[:, j]] for j, column in enumerate(columns)]))


def _listed(codes: Code | Iterable[Code] | None) -> list[Code]:
    return [codes] if isinstance(codes, str | os.PathLike) or callable(codes) else list(codes or ())
