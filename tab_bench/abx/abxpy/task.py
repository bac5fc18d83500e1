"""The first step: from an item file to the triplets, pairs and regressors of a task file."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tab_bench.abx.abxpy.blocks import Blocks
from tab_bench.abx.abxpy.expressions import Code, Expression
from tab_bench.abx.abxpy.regressors import Regressors
from tab_bench.abx.abxpy.task_writer import LAYOUTS, write_task
from tab_bench.abx.abxpy.triplets import Chunk, Listing, thinned
from tab_bench.abx.cells import find_cells
from tab_bench.abx.coding import ordered
from tab_bench.abx.item_files import read_items
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.task import Names, roles
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, unknown, whole_number
from tab_bench.fileio.user_files import without_compression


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
