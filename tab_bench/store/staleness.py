"""The rule that one row of a ranking is one model. Rankings, races, exports and copies all ask here."""

from collections.abc import Collection, Iterable, Mapping

from tab_bench.store.failures import read_failures
from tab_bench.store.keys import Series
from tab_bench.store.origin import Origin, SameCode, algorithm_differences, code_digest, differences
from tab_bench.store.results import StoredResult
from tab_bench.store.store import Store

Results = Mapping[Series, Mapping[int, StoredResult]]


def mixed_series(index: Store, alg: str, results: Results) -> dict[Series, str]:
    """Return the series among one algorithm's results that must not be used, with words that follow "3 results".

    Parameters, code and device must be the same in all of them. The protocol must be the same within each series.
    """
    return _mixed_series(index, alg, results, (alg,))


def model_mixture(origins: Collection[Origin], same_code: SameCode) -> str | None:
    """Say how these results are of more than one model, if they are."""
    variants = sorted({origin.algorithm for origin in origins})
    changes = [line for other in variants[1:] for line in algorithm_differences(variants[0], other)]
    if changes:
        return f"with mixed parameters ({', '.join(changes)})"
    if not same_code.are_alike({origin.code for origin in origins}):
        return "from several versions of its code"
    devices = sorted({origin.device_kind for origin in origins})
    if len(devices) > 1:
        return f"from several kinds of device ({', '.join(devices)})"
    return None


def protocol_mixture(origins: Collection[Origin]) -> str | None:
    protocols = sorted({origin.protocol for origin in origins})
    return f"with mixed protocols ({', '.join(differences(*protocols[:2]))})" if len(protocols) > 1 else None


def origins_of(results: Iterable[StoredResult]) -> set[Origin]:
    """Results of another tool say nothing of their origin."""
    return {result.origin for result in results if result.origin}


def _mixed_series(index: Store, alg: str, results: Results, visiting: tuple[str, ...]) -> dict[Series, str]:
    by_series = {series: origins_of(splits.values()) for series, splits in results.items()}
    origins = set().union(*by_series.values())
    same_code = SameCode(index.paths.alg(alg))
    reason = (
        model_mixture(origins, same_code)
        or _failed_rerun(index, alg, origins, same_code)
        or _mixed_member(index, results, origins, visiting)
    )
    reasons = {series: reason or protocol_mixture(by_series[series]) for series in results}
    return {series: reason for series, reason in reasons.items() if reason}


def _failed_rerun(index: Store, alg: str, origins: Collection[Origin], same_code: SameCode) -> str | None:
    """A rerun sets old results aside, but a merge may bring them back, and the first release left them in place."""
    models = {(origin.algorithm, origin.code) for origin in origins}
    if not any(code for _, code in models):
        return None
    known = {code_digest(algorithm, like) for algorithm, code in models for like in same_code.versions_like(code)}
    for failure in read_failures(index.paths, alg).values():
        if failure.was_rerun and failure.terms and failure.terms.code not in known:
            return "from before an edit whose rerun failed"
    return None


def _mixed_member(index: Store, results: Results, origins: Collection[Origin], visiting: tuple[str, ...]) -> str | None:
    """A selection or ensemble is one model only if each of its members is."""
    members = {name for origin in origins for name in origin.member_names}
    for member in sorted(members.difference(visiting)):
        used = {}
        for series, splits in results.items():
            theirs = series._replace(alg=member)
            used[theirs] = {split: result for split, result in index.usable(theirs).items() if split in splits}
        for reason in _mixed_series(index, member, used, (*visiting, member)).values():
            return f"made from results of {member} {reason}"
    return None
