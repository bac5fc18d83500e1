"""A task's table, as Parquet. Its index is each row's place in the source.

pandas and pyarrow are imported late, since `status` and the workers of most models never look at the table.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tab_bench.errors import InputError
from tab_bench.fileio.atomic import synced_file
from tab_bench.fileio.store_files import reading
from tab_models.data.data import DictDataset, Table

if TYPE_CHECKING:
    import pandas as pd

TABLE_FILE = "table.parquet"
_DTYPES_KEY = b"tab_bench.dtypes"


def open_table(folder: Path) -> Table:
    """Map the file now, so that the table stays this one whatever takes its name. Parse it when it is used."""
    path = folder / TABLE_FILE
    with reading(path):
        content = np.memmap(path, mode="r")

    def read(names: Sequence[str] | None) -> pd.DataFrame:
        import pyarrow.parquet

        with reading(path):
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(pyarrow.py_buffer(content)))
            table = file.read(None if names is None else list(names), use_threads=False, use_pandas_metadata=True)
            return _with_dtypes(table.to_pandas(use_threads=False), json.loads(file.schema_arrow.metadata[_DTYPES_KEY]))

    return Table(read)


def write_table(folder: Path, frame: pd.DataFrame) -> None:
    import pyarrow.parquet

    table = pyarrow.Table.from_pandas(frame)
    # Columns that cannot have gaps are written a quarter faster.
    fields = [
        field.with_nullable(column.null_count > 0) for field, column in zip(table.schema, table.columns, strict=True)
    ]
    metadata = {**table.schema.metadata, _DTYPES_KEY: json.dumps(_fragile_dtypes(frame))}
    table = pyarrow.Table.from_arrays(table.columns, schema=pyarrow.schema(fields, metadata))
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    with synced_file(folder / TABLE_FILE) as file:
        pyarrow.parquet.write_table(table, file, use_dictionary=texts, write_statistics=False, write_batch_size=2**16)


def storable(column: pd.Series) -> pd.Series:
    """Return the column as it is, or as text where Parquet has no type for it, as for a mixture of types."""
    import pandas as pd
    import pyarrow

    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.inferred_type in ("string", "integer", "floating", "boolean", "empty"):
            return column
        dtype = pd.CategoricalDtype(list(dict.fromkeys(map(str, categories))), column.cat.ordered)
        return column.astype(object).map(str, na_action="ignore").astype(dtype)
    if column.dtype == object:
        if pd.api.types.infer_dtype(column) == "mixed" and not column.map(pd.api.types.is_hashable).all():
            raise InputError("its cells hold lists or other collections. Drop it, or flatten it.")
        try:
            pyarrow.array(column, from_pandas=True)
        except (pyarrow.ArrowException, OverflowError, UnicodeError):
            return column.map(_as_text, na_action="ignore")
    return column


def file_digest(folder: Path) -> str:
    with reading(folder / TABLE_FILE), open(folder / TABLE_FILE, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def table_digests(ds: DictDataset) -> dict[str, str]:
    """Digest what estimators get from the table, and apart from that the free text, which all models get."""
    if ds.table is None:
        return {}
    names = ds.column_names
    of_table, of_texts = hashlib.sha256(), hashlib.sha256()
    for name, column in ds.table.columns([*names.columns, names.target]).items():
        for part in _as_bytes(column):
            of_table.update(part)
            if name in names.texts:
                of_texts.update(part)
    digests = {"table": of_table.hexdigest()[:32]}
    return digests | {"texts": of_texts.hexdigest()[:32]} if names.texts else digests


def _as_bytes(column: pd.Series) -> Iterator[bytes | memoryview]:
    """Spell the values so that no version of pandas or Parquet matters."""
    is_declared = column.dtype.name == "category"
    yield repr((column.name, column.dtype.kind, is_declared)).encode()
    if column.dtype.kind == "f":
        values = column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy(np.float64)
    elif column.dtype.kind in "biu" and not column.hasnans:
        values = column.to_numpy(np.int64)
    elif column.dtype.kind in "mM":
        values = column.dt.as_unit("us").to_numpy(f"{column.dtype.kind}8[us]").view(np.int64)
        yield str(getattr(column.dtype, "tz", None)).encode()
    else:
        positions, distinct = column.factorize()
        values = positions.astype(np.int32)
        yield "\0".join(map(str, column.cat.categories if is_declared else ())).encode()
        yield "\0".join(distinct.astype(str).tolist()).encode()
    yield np.ascontiguousarray(values).data


def _fragile_dtypes(frame: pd.DataFrame) -> dict[str, Any]:
    """Describe the dtypes that would come back from Parquet as others."""
    import pandas as pd

    dtypes: dict[str, Any] = {}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            dtypes[name] = {"categories": dtype.categories.tolist(), "ordered": bool(dtype.ordered)}
        elif isinstance(dtype, np.dtypes.ObjectDType):
            dtypes[name] = {"object": True}
        elif isinstance(dtype, np.dtypes.DateTime64DType | pd.DatetimeTZDtype):
            dtypes[name] = {"unit": frame[name].dt.unit}
    return dtypes


def _with_dtypes(frame: pd.DataFrame, dtypes: dict[str, Any]) -> pd.DataFrame:
    for name in dtypes.keys() & set(frame.columns):
        dtype = dtypes[name]
        if "categories" in dtype:
            frame[name] = frame[name].astype("category").cat.set_categories(dtype["categories"], dtype["ordered"])
        elif "unit" in dtype:
            frame[name] = frame[name].dt.as_unit(dtype["unit"])
        else:
            frame[name] = frame[name].astype(object)
    return frame


def _as_text(cell: Any) -> str:
    return str(cell).encode(errors="replace").decode()
