"""What the origins of stored results say against comparing them."""

from collections import defaultdict
from collections.abc import Iterable

from tab_bench.errors import count, some
from tab_bench.store.origin import Origin
from tab_bench.store.stored import StoredResult


class Origins:
    def __init__(self) -> None:
        self._by_alg: dict[str, set[Origin | None]] = defaultdict(set)
        self._edited: set[str] = set()
        self.stale: dict[str, int] = defaultdict(int)

    def add(self, alg: str, results: Iterable[StoredResult]) -> None:
        for origin, edited in {(result.origin, result.edited) for result in results}:
            self._by_alg[alg].add(origin)
            if edited:
                self._edited.add(alg)

    def warnings(self) -> list[str]:
        found, origins = [], self._by_alg
        if self._edited:
            edited = some(sorted(self._edited))
            found.append(f"Results of {edited} were changed after they were written. Run `tab-bench verify`.")
        foreign = [alg for alg, of_alg in origins.items() if None in of_alg]
        if foreign:
            found.append(f"Unverified, since pytabkit does not store which split fractions it used: {some(foreign)}.")
        stale = [alg for alg, n in self.stale.items() if n]
        if stale:
            found.append(
                f"Left out {count(sum(self.stale.values()), 'stale result')} of {some(stale)}. Run them again."
            )
        return found
