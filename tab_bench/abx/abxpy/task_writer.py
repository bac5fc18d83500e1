"""Writing a task file. The rows wait in temporary files until every size and level is known."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from h5py import h5a, h5g, h5s, h5t

from tab_bench.abx.abxpy.blocks import Blocks
from tab_bench.abx.abxpy.item_tables import write_item_tables
from tab_bench.abx.abxpy.marks import Marking
from tab_bench.abx.abxpy.regressors import Regressors
from tab_bench.abx.abxpy.stacks import StackWriter
from tab_bench.abx.abxpy.task_file import ESCAPED, block_of_rows
from tab_bench.abx.abxpy.triplets import CHUNK, Chunk
from tab_bench.abx.coding import bounds, distinct
from tab_bench.abx.hdf5 import UTF8_NAMES, new_file
from tab_bench.abx.items import Spans
from tab_bench.abx.outputs import PathLike
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError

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
