"""`feat_dbs`: each block's files, onsets and offsets, as a table of pandas, but with h5py alone.

pandas keeps the names of the columns as pickles. They are written as such, and read without being loaded.
"""

import pickletools
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from pickle import dumps
from typing import Any

import h5py
import numpy as np
from h5py import h5o, h5s, h5t

from tab_bench.abx.abxpy.stacks import open_dataset
from tab_bench.abx.hdf5 import UTF8_NAMES
from tab_bench.abx.item_files import SPAN_COLUMNS
from tab_bench.abx.items import Column, Spans, Texts
from tab_bench.errors import InputError

_GROUP_ATTRIBUTES = {
    "pandas_type": "frame_table",
    "pandas_version": "0.15.2",
    "table_type": "appendable_frame",
    "encoding": "UTF-8",
    "levels": 1,
    "index_cols": [(0, "index")],
    "non_index_axes": [(1, list(SPAN_COLUMNS))],
    "values_cols": ["values_block_0", "values_block_1"],
    "data_columns": [],
    "info": {1: {"names": [None], "type": "Index"}, "index": {}},
}
_TABLE_ATTRIBUTES = {
    "CLASS": "TABLE",
    "index_kind": "integer",
    "values_block_0_kind": ["file"],
    "values_block_1_kind": ["onset", "offset"],
    "values_block_1_dtype": "float64",
}


def write_item_tables(
    group: h5py.Group, names: Sequence[str], spans: Spans, starts: np.ndarray, advance: Callable[[float], None]
) -> None:
    """Write the items `starts[i]:starts[i + 1]` under `names[i]`."""
    files = np.array([name.encode() for name in spans.files.levels])
    rows = np.empty(
        starts[-1], [("index", "i8"), ("values_block_0", files.dtype, (1,)), ("values_block_1", "f8", (2,))]
    )
    rows["index"] = np.arange(len(rows)) - np.repeat(starts[:-1], np.diff(starts))
    rows["values_block_0"], rows["values_block_1"] = files[spans.files.codes, None], spans.times.T
    template, kind = group.create_group(None), h5t.py_create(rows.dtype)  # copying is faster than setting attributes
    chunk = int(np.clip(np.median(np.diff(starts)), 8, 1024))
    table = template.create_dataset("table", (0,), rows.dtype, maxshape=(None,), chunks=(chunk,), track_times=False)
    _set_attributes(template, _GROUP_ATTRIBUTES)
    _set_attributes(table, {**_TABLE_ATTRIBUTES, "values_block_0_dtype": f"bytes{8 * files.itemsize}"})
    for name, (start, stop) in zip(names, pairwise(starts.tolist()), strict=True):
        h5o.copy(template.id, b".", group.id, name.encode(), lcpl=UTF8_NAMES)
        dataset = open_dataset(group, f"{name}/table")
        dataset.set_extent((stop - start,))
        dataset.write(h5s.ALL, h5s.ALL, rows[start:stop], kind)
        advance(1)


def _set_attributes(node: h5py.HLObject, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, str):  # PyTables gives text only for UTF-8 of a fixed length
            node.attrs.create(name, value.encode(), dtype=h5py.string_dtype("utf-8", len(value)))
        else:
            node.attrs[name] = value if isinstance(value, int) else np.bytes_(dumps(value, 0))


def read_item_tables(group: h5py.Group, names: Sequence[str], are_alike: bool) -> tuple[Spans, np.ndarray]:
    """Return the items of all blocks, and how many each has. If the tables `are_alike`, only one is inspected."""
    tables, form = list[tuple[Any, np.ndarray]](), None
    for name in names:
        dataset = open_dataset(group, f"{name}/table")
        if form is None or not are_alike:
            form, kind = (dataset.dtype, _places(h5py.Dataset(dataset))), h5t.py_create(dataset.dtype)
        tables.append((form, np.empty(dataset.shape[0], form[0])))
        dataset.read(h5s.ALL, h5s.ALL, tables[-1][1], kind)
    files, times = [], []
    for (dtype, places), alike in groupby(tables, lambda table: table[0]):
        rows = np.frombuffer(b"".join(table.tobytes() for _, table in alike), dtype)
        own_files, *own_times = (rows[field][:, position] for field, position in places)
        files += own_files.astype(bytes).tolist()  # ABXpy stores a file called 12 as a number
        times.append(np.array(own_times, np.float64))
    return Spans(Column.of(Texts.of([name.decode() for name in files]), typed=False), np.hstack(times)), np.array(
        [len(table) for _, table in tables]
    )


def _places(table: h5py.Dataset) -> list[tuple[str, int]]:
    """Return the field and the position in it of the file, the onset and the offset."""
    fields = [field for field in table.dtype.names if field.startswith("values_block_")]
    places = {
        name: (field, position)
        for field in fields
        for position, name in enumerate(_texts_in_pickle(bytes(table.attrs[f"{field}_kind"])))
    }
    if any(name not in places for name in SPAN_COLUMNS):
        raise InputError(f"its table {table.name} lacks the columns file, onset and offset.")
    return [places[name] for name in SPAN_COLUMNS]


@lru_cache(maxsize=16)
def _texts_in_pickle(content: bytes) -> list[str]:
    return [argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)]
