"""Exchanging folders of the store with ones that were set aside. Each step may be repeated after a kill."""

import os
from contextlib import suppress
from typing import NamedTuple

from tab_bench.data.common import check_name
from tab_bench.data.paths import Paths
from tab_bench.store.set_aside import SetAside, move_folder


class Swap(NamedTuple):
    """Folders are named by their paths within a store."""

    alg: str
    source: str  # the folder under `set_aside/` that `incoming` comes from
    target: str  # the one that `outgoing` goes to
    incoming: list[str]
    outgoing: list[str]
    failures: list[str]  # the records to delete, by their paths below the algorithm's failures

    def check(self, paths: Paths) -> None:
        """A swap is read from a file, which must not make it touch anything outside the store."""
        for name in (self.alg, self.source, self.target, *(part for p in self.failures for part in p.split("/"))):
            check_name("a folder", name)
        for relative in (*self.incoming, *self.outgoing):
            SetAside(paths).home_of(relative)

    def carry_out(self, paths: Paths) -> None:
        source, target = SetAside(paths, self.source), SetAside(paths, self.target)
        incoming = set(self.incoming)
        for relative in self.outgoing:
            is_swapped = relative in incoming and not (source.folder / relative).exists()
            if not is_swapped:
                target.move(target.home_of(relative))
        for relative in self.incoming:
            move_folder(source.folder / relative, source.home_of(relative))
        for relative in self.failures:
            (paths.failures() / self.alg / relative).unlink(missing_ok=True)
        paths.rerun(self.alg).unlink(missing_ok=True)
        source.order_file(self.alg).unlink(missing_ok=True)
        for folder, _, _ in os.walk(source.folder, topdown=False):
            with suppress(OSError):  # it is not empty
                os.rmdir(folder)
