"""Which versions of a model's code count as the one that is about to run."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tab_bench.run.algorithms import Algorithm
from tab_bench.store.same_code import SameCode, declare_same

_DECLARED = "--keep-results"
_SAME_FILES = "the same files, hashed by an earlier release"


class KeptCode:
    """`stored` are the source hashes of an algorithm's results. Nothing is written until `record`."""

    def __init__(self, alg_folder: Path, algorithm: Algorithm, stored: Collection[str | None]) -> None:
        self._folder, self._now, self._stored = alg_folder, algorithm.code.digest, set(stored)
        self._same_code = SameCode(alg_folder)
        self.codes = self._same_code.versions_like(self._now)
        self._to_record: dict[str | None, str] = {}
        if self._stored - self.codes:
            first = algorithm.first_release_hash()
            # That hash misses modules that are loaded by name, so it vouches for one version only.
            if first in self._stored - self.codes and self._same_code.versions_like(first) == {first}:
                self._keep(first, _SAME_FILES)

    def keep_all(self) -> None:
        for source_hash in self._stored:
            if source_hash not in self.codes:
                self._keep(source_hash, _DECLARED)

    def record(self) -> None:
        while self._to_record:
            old, reason = self._to_record.popitem()
            if reason == _DECLARED:
                declare_same(self._folder, old, self._now, reason)
            else:
                with suppress(OSError):  # no reason to refuse a read-only store, since the next run finds it again
                    declare_same(self._folder, old, self._now, reason)

    def _keep(self, source_hash: str | None, reason: str) -> None:
        self._to_record[source_hash] = reason
        self.codes |= self._same_code.versions_like(source_hash)
