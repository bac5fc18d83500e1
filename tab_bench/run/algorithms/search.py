"""A random search is so many ordinary algorithms, which gives resuming and parallel steps for free."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tab_bench.errors import InputError, about, unknown, whole_number
from tab_bench.run.algorithms.algs import AlgWrapper
from tab_bench.run.derived import step_name
from tab_models.alg_interfaces.boosting import Booster
from tab_models.registry import instantiate
from tab_models.search_spaces import SPACES, Space, draw

MAX_STEPS = 10_000


@dataclass(frozen=True)
class Search:
    """`n` steps of `model`. `space` names a built-in one, or maps parameters to lists and distributions."""

    model: Any
    n: int = 50
    seed: int = 0
    space: str | Mapping[str, Any] = "default"


def steps_of(name: str, wrapper: AlgWrapper) -> dict[str, AlgWrapper]:
    """Return the steps of a search by their names, or any other algorithm as it is. Its `params` are not drawn."""
    if not isinstance(search := wrapper.model, Search):
        return {name: wrapper}
    with about(name):
        n, seed = whole_number("n", search.n, 1, MAX_STEPS), whole_number("the seed", search.seed, 0)
        model, space, cpu_only = _space(search)
        if wrapper.device == "cuda" or wrapper.params.get("task_type") == "GPU":
            space = {key: entry for key, entry in space.items() if key not in cpu_only}
        is_builtin = isinstance(model, str) and ":" not in model
        if wrapper.params and is_builtin and isinstance(made := instantiate(model, {}), Booster):  # they have aliases
            given = set(map(made.fixed_name, wrapper.params))
            space = {key: entry for key, entry in space.items() if made.fixed_name(key) not in given}
        return {
            step_name(name, step): replace(wrapper, model=model, params={**draw(space, seed, step), **wrapper.params})
            for step in range(n)
        }


def _space(search: Search) -> Space:
    if isinstance(search.space, Mapping) and search.space:
        return Space(search.model, dict(search.space))
    if not isinstance(search.space, str):
        raise InputError(f"a space is a name, or maps parameters to their values, not {search.space!r}.")
    if not (spaces := SPACES.get(search.model.removesuffix("-d")) if isinstance(search.model, str) else None):
        raise InputError(f"only {', '.join(SPACES)} have a search space of their own. Give one as `space`.")
    if search.space not in spaces:
        raise unknown("space", search.space, spaces)
    return spaces[search.space]
