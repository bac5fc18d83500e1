"""From a name to what `fit` needs: the algorithm's models, and the stored results that say how to fit them."""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tab_bench.data.common import SplitType, matching
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, about, some, unknown, warn
from tab_bench.run.algorithms import Algorithm, AlgWrapper
from tab_bench.run.config import RunConfig
from tab_bench.run.derived import Derived, Ensemble, Select, candidates, search_of, with_members
from tab_bench.run.user_code import file_of, is_user_module
from tab_bench.spec import Spec
from tab_bench.store.alg_folder import identity_differences, list_algs, read_config, read_identity
from tab_bench.store.keys import ResultKey
from tab_bench.store.origin import Origin
from tab_bench.store.store import Store
from tab_models.registry import BUILTIN_MODELS

# How a record describes a value that it cannot hold: an object by its class, a long list by its digest, or infinity
_DESCRIPTION = re.compile(r"[\w.]*:\S+|(list|array) .*|-?inf|nan")


class Models(Mapping[str, AlgWrapper]):
    """The algorithms that the user has described, and beside those the stored ones.

    A stored one is rebuilt when it is asked for, and only from plain values. Nothing is imported for it.
    """

    def __init__(self, paths: Paths, spec: Spec, alg: str) -> None:
        self._paths = paths
        self._known = {name: entry.wrapper for name, entry in {**spec.unchosen, **spec.algs}.items()}
        self._alg, self._is_described = alg, alg in self._known
        self._names = candidates(self._known, list_algs(paths))
        if self._is_described:  # this refuses a cycle
            with_members({name: wrapper.model for name, wrapper in self._known.items()}, [alg], self._names)
        if any(":" in str(wrapper.model) for wrapper in self._known.values()):
            sys.path.insert(0, str(spec.path.parent.absolute() if spec.path else Path.cwd()))
        if alg in self._known:
            return
        searches = set(filter(None, map(search_of, self._names)))
        if alg in searches and (alg not in self._names or alg in map(search_of, self._known)):
            self._known[alg] = AlgWrapper(Select([name for name in self._in_order() if search_of(name) == alg]))
        elif alg in BUILTIN_MODELS and not read_identity(paths, alg):
            self._known[alg] = AlgWrapper(alg)
        elif alg not in self._names:
            choices = [*searches, *(name for name in self._in_order() if not search_of(name)), *BUILTIN_MODELS]
            raise InputError(f"{unknown('algorithm', alg, choices)} Name your own as NAME=module:Class.")
        self._names.add(alg)

    def __getitem__(self, name: str) -> AlgWrapper:
        if name not in self._known:
            self._known[name] = self._rebuilt(name)
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def warn_of_changes(self) -> None:
        """`mine=my_models:Net` may well lack the parameters that `mine` was ranked with."""
        if self._is_described and read_identity(self._paths, self._alg):
            with about(self._alg):
                changes = identity_differences(self._paths, self._alg, Algorithm.resolve(self[self._alg]).identity)
            if changes:
                warn(f"this is not the {self._alg} whose results are stored ({some(changes)}).")

    def _in_order(self) -> list[str]:
        return Select("*").members_among(self._names, "") if self._names else []

    def _rebuilt(self, name: str) -> AlgWrapper:
        identity = read_identity(self._paths, name)
        if not identity:
            raise InputError(f"the store does not say which model {name} is. {self._how_to_name(name)}")
        model, params = identity["model"], identity["params"]
        version = str(identity["version"]).partition("/")[2] or None
        if model in ("select", "ensemble"):
            members = read_config(self._paths, name).get("sub_algs") or params["members"]
            rule = Select(members) if model == "select" else Ensemble(members, params.get("steps", Ensemble.steps))
            return AlgWrapper(rule, version=version)
        if model not in BUILTIN_MODELS:
            way_out = self._how_to_name(name, model, params)
            raise InputError(f"{name} is {model}, and no code is imported because a store names it. {way_out}")
        if not _is_plain(params):
            raise InputError(
                f"the store only describes the parameters of {name}. {self._how_to_name(name, '', params)}"
            )
        return AlgWrapper(model, params, version=version)

    def _how_to_name(self, name: str, model: str = "", params: Mapping[str, Any] | None = None) -> str:
        is_alg = name == self._alg
        in_python = f"in Python give {'' if is_alg else 'with_algs='}{{{name!r}: model}}"
        if params:
            return (
                f"It has parameters ({some(list(params))}), so give its spec with --spec FILE (spec=), or {in_python}."
            )
        module = model.partition(":")[0]
        # A record leaves out a library's inner modules, and a script cannot be imported.
        is_importable = (
            module.isidentifier() and module != "__main__" and (is_user_module(module) or not file_of(module))
        )
        named = shlex.quote(f"{name}={model if is_importable else 'module:Class'}")
        words = named if is_alg else f"{shlex.quote(self._alg)} --with {named}"
        return f"Type `tab-bench fit {words}` with the same options, or give --spec FILE (spec=), or {in_python}."


def stored_results(
    paths: Paths, info: TaskInfo, alg: str, models: Mapping[str, AlgWrapper], config: RunConfig
) -> list[ResultKey]:
    """Return the results with the most validation: the algorithm's own, or else those of its first member with any."""
    store, waiting = Store(paths), [alg]
    for name in waiting:
        found = [
            [ResultKey(series, split) for split in sorted(store.usable(series))]
            for series, results in store.scan(name, with_values=False).done.items()
            if series.task == info.task_desc
            and info.default_split_type in (series.split_type, SplitType.RANDOM)  # others ignore its groups or time
            and config.split_type in ("", series.split_type)
            and not any(_is_capped(origin, info, config) for origin in results.origins)
        ]
        if any(found):
            return max(found, key=lambda keys: sum(key.series.n_cv for key in keys))
        rule = models[name].model if name == alg else None
        if isinstance(rule, Derived):
            with about(name):
                waiting += rule.members_among(models, name)
    return []


def final_algorithm(spec: Spec, names: Sequence[str]) -> str:
    """Of several algorithms, return the one that is made from the others."""
    rules = {name: entry.wrapper.model for name, entry in spec.algs.items()}
    members = set()
    for name, rule in rules.items():
        if isinstance(rule, Derived):
            members |= {member for pattern in rule.members for member in matching(pattern, [*names, *rules])} - {name}
    tops = [name for name in names if name not in members and name not in map(search_of, members)]
    if len(tops) != 1:
        raise InputError(f"fit takes one algorithm, with any members of it, but got {some(names) or 'none'}.")
    return tops[0]


def _is_capped(origin: Origin, info: TaskInfo, config: RunConfig) -> bool:
    """The trees that suit a learning curve's few rows do not suit all rows."""
    cap = json.loads(origin.protocol).get("max_trainval_samples")
    return cap not in (None, info.max_n_trainval, config.max_trainval_samples)


def _is_plain(value: Any) -> bool:
    """Tell whether a record holds the value itself. It turns numbers into text where they are keys."""
    if isinstance(value, dict):
        return all(key.isidentifier() and _is_plain(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return not (isinstance(value, str) and _DESCRIPTION.fullmatch(value))
