"""What the origins of stored results say against comparing them."""

import json
from collections import defaultdict
from collections.abc import Iterable

from tab_bench.errors import count, some
from tab_bench.store.origin import Origin, algorithm_differences, differences
from tab_bench.store.stored import StoredResult

_TEST_ROW_SETTINGS = (
    "trainval_fraction",
    "max_trainval_samples",
    "max_test_samples",
    "default_split_idx",
    "split_guide",
)


class Origins:
    def __init__(self) -> None:
        self._by_alg: dict[str, set[Origin | None]] = defaultdict(set)
        self._protocols: dict[str, dict[str, str]] = defaultdict(dict)  # an algorithm for each one, by task
        self._edited: set[str] = set()
        self.stale: dict[str, int] = defaultdict(int)

    def add(self, alg: str, task: str, results: Iterable[StoredResult]) -> None:
        for origin, edited in {(result.origin, result.edited) for result in results}:
            self._by_alg[alg].add(origin)
            if origin:
                self._protocols[task][origin.protocol] = alg
            if edited:
                self._edited.add(alg)

    def mixed_parameters(self, alg: str) -> list[str]:
        variants = sorted({origin.algorithm for origin in self._by_alg[alg] if origin})
        return [line for other in variants[1:] for line in algorithm_differences(variants[0], other)]

    def test_ratio(self, task: str) -> float | None:
        protocols = map(json.loads, self._protocols[task])
        fractions = {None if "split_guide" in own else own.get("trainval_fraction") for own in protocols}
        return 1 / fraction - 1 if len(fractions) == 1 and (fraction := fractions.pop()) else None

    def warnings(self) -> list[str]:
        found, origins = [], self._by_alg
        for task, algs_by_protocol in self._protocols.items():
            by_test_rows = {_test_row_settings(protocol): alg for protocol, alg in sorted(algs_by_protocol.items())}
            if len(by_test_rows) > 1:
                (first, first_alg), (second, second_alg), *_ = by_test_rows.items()
                changes = ", ".join(differences(first, second))
                found.append(f"{first_alg} and {second_alg} were tested on different rows of {task} ({changes}).")
                break
        if reworked := [alg for alg, own in origins.items() if len({o.source_hash for o in own if o}) > 1]:
            found.append(f"The results of {some(reworked)} came from more than one version of its source.")
        if self._edited:
            edited = some(sorted(self._edited))
            found.append(f"Results of {edited} were changed after they were written. Run `tab-bench verify`.")
        if foreign := [alg for alg, own in origins.items() if None in own]:
            found.append(f"Unverified, since pytabkit does not store which split fractions it used: {some(foreign)}.")
        if stale := [alg for alg, n in self.stale.items() if n]:
            found.append(
                f"Left out {count(sum(self.stale.values()), 'stale result')} of {some(stale)}. Run them again."
            )
        return found


def _test_row_settings(protocol: str) -> str:
    return json.dumps({key: value for key, value in json.loads(protocol).items() if key in _TEST_ROW_SETTINGS})
