"""A benchmark described in a YAML file, by flags, or by the arguments of a call."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tab_bench.abx.representation import Representation
from tab_bench.data.common import matching, select_names
from tab_bench.data.metric_choice import MetricOption
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskInfo, select_tasks
from tab_bench.errors import InputError, about, unknown, warn
from tab_bench.fileio.user_files import read_text
from tab_bench.fileio.yaml_files import parse_typed_yaml
from tab_bench.run.algorithms import Algorithm, AlgWrapper, Request, Search, importing_model, steps_of
from tab_bench.run.config import DEFAULT_N_SPLITS, Limits, RunConfig, SpecConfig
from tab_bench.run.derived import Derived, Ensemble, Select, search_of, with_members
from tab_bench.run.task_execution import TabBenchJobManager
from tab_bench.store.alg_folder import list_algs
from tab_models.registry import BUILTIN_MODELS, is_installed

_PROTOCOL_KEYS = [f.name for f in fields(RunConfig) if f.name != "val_metric"]
_ABX_KEYS = [f.name for f in fields(Representation) if f.name not in ("transformer", "device")]
_DERIVED_KEYS = ("select", "ensemble", "steps")
_LIMIT_KEYS = [f.name for f in fields(Limits)]


@dataclass(frozen=True)
class AlgSpec:
    wrapper: AlgWrapper
    tags: list[str] | None = None
    val_metric: MetricOption = None
    limits: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Spec:
    algs: Mapping[str, AlgSpec] = field(default_factory=dict)
    tasks: list[str] | None = None
    protocol: Mapping[str, Any] = field(default_factory=dict)
    limits: Mapping[str, Any] = field(default_factory=dict)
    val_metric: MetricOption = None
    path: Path | None = None
    unchosen: Mapping[str, AlgSpec] = field(default_factory=dict)  # these run only as members of the others

    @classmethod
    def read(cls, path: Path) -> "Spec":
        with about(path):
            top = _section(
                parse_typed_yaml(read_text(path)), "at the top", ("tasks", "protocol", "val_metric", "limits", "algs")
            )
            algs: dict[str, AlgSpec] = {}
            for name, entry in _section(top.get("algs"), "under algs").items():
                alg = _alg_spec(str(name), entry, path.parent)
                for step, wrapper in steps_of(str(name), alg.wrapper).items():
                    if step in algs:
                        raise InputError(f"two algorithms are called {step!r}.")
                    algs[step] = replace(alg, wrapper=wrapper)
            return cls(
                algs=algs,
                tasks=_names(top.get("tasks"), "tasks"),
                protocol=_section(top.get("protocol"), "under protocol", _PROTOCOL_KEYS),
                limits=_section(top.get("limits"), "under limits", _LIMIT_KEYS),
                val_metric=top.get("val_metric"),
                path=path,
            )

    def with_flags(
        self, *, tasks: list[str] | None, val_metric: str | None, protocol: Mapping[str, Any], limits: Mapping[str, Any]
    ) -> "Spec":
        """Let flags override the file. A flag that was not given is None."""
        flagged = {name: value for name, value in limits.items() if value is not None}
        algs = {
            name: replace(alg, val_metric=None if val_metric else alg.val_metric, limits={**alg.limits, **flagged})
            for name, alg in self.algs.items()
        }
        given = {name: value for name, value in protocol.items() if value is not None}
        kept = {k: v for k, v in self.protocol.items() if not (k == "use_default_split" and "split_type" in given)}
        return replace(
            self,
            tasks=tasks or self.tasks,
            algs=algs,
            val_metric=val_metric or self.val_metric,
            protocol={**kept, **given},
            limits={**self.limits, **flagged},
        )

    def choosing(self, patterns: Iterable[str] | None) -> "Spec":
        chosen = self._chosen_algs(patterns)
        return replace(self, algs=chosen, unchosen={name: own for name, own in self.algs.items() if name not in chosen})

    def storing(self, metric: MetricOption) -> "Spec":
        return replace(self, protocol={**self.protocol, "metrics": self.run_config().storing(metric).metrics})

    def plan(
        self,
        paths: Paths,
        *,
        rerun: Collection[str] = (),
        retry: bool = False,
        keep_results: bool = False,
        new_tasks: Sequence[Task] = (),
    ) -> TabBenchJobManager:
        """Check everything, and return a manager that holds the jobs.

        `new_tasks` take the place of the stored ones. The caller stores them once the plan has succeeded.
        """
        manager, backup = TabBenchJobManager(paths), [self.path] if self.path else []
        requests = self.requests(paths, [manager.expect_task(task) for task in new_tasks])
        for name, wrapper, infos, config, limits in requests:
            manager.add_jobs(
                infos,
                config,
                name,
                wrapper,
                (self.algs.get(name) or self.unchosen[name]).tags,
                name in rerun,
                retry=retry,
                keep_results=keep_results,
                limits=limits,
                backup=backup,
            )
        return manager

    def requests(self, paths: Paths, infos: list[TaskInfo] | None = None) -> list[Request]:
        """Return what is asked of each algorithm. From now on, modules are found beside the file."""
        config, limits = self.run_config(), Limits(**self.limits)
        if not self.algs:
            raise InputError(f"{self.path} lists no algorithm. Add some under `algs`, or name them with --algs.")
        if self.tasks == []:
            raise InputError(f"{self.path} has an empty list of tasks. Leave the key out to run all.")
        infos = infos or [desc.load_info(paths) for desc in select_tasks(paths, self.tasks)]
        if not infos:
            raise InputError("there is no task to run. Import one with `tab-bench import`.")
        algs = {**self.unchosen, **self.algs}
        names = with_members({name: alg.wrapper.model for name, alg in algs.items()}, self.algs, list_algs(paths))
        algs = {name: algs[name] for name in names}
        models = (getattr(alg.wrapper.model, "transformer", alg.wrapper.model) for alg in algs.values())
        if any(isinstance(model, str) and ":" in model for model in models):
            sys.path.insert(0, str(self.path.parent.absolute() if self.path else Path.cwd()))
        requests = []
        for name, alg in algs.items():
            with about(name):
                own = replace(config, val_metric=alg.val_metric) if alg.val_metric else config
                with importing_model(alg.wrapper.model, replace(limits, **alg.limits)):
                    if alg.limits.get("gpu") and Algorithm.resolve(alg.wrapper).kind.device == "cpu":
                        warn(f"{name} has a share of a GPU, but runs on the CPU. Give it `device: cuda`.")
                requests.append(Request(name, alg.wrapper, infos, own, replace(limits, **alg.limits)))
        return requests

    def run_config(self) -> RunConfig:
        settings = {"n_tt_splits": DEFAULT_N_SPLITS, "save_y_pred": True, **self.protocol}
        return SpecConfig(**settings, val_metric=self.val_metric)

    def _chosen_algs(self, patterns: Iterable[str] | None) -> dict[str, AlgSpec]:
        """Pick among the file's algorithms or, if it has none, among the built-in ones. `NAME=MODEL` adds one."""
        chosen: dict[str, AlgSpec] = {}
        for pattern in patterns or (self.algs if self.path else ["*"]):
            name, is_named, model = pattern.partition("=")
            if is_named and ":" not in model and model not in BUILTIN_MODELS and Path(model).exists():
                raise InputError(f"features go into a spec file, as in algs: {{{name}: {{features: {model}}}}}.")
            if pattern in self.algs or (self.algs and not is_named):
                steps = [] if pattern in self.algs else [name for name in self.algs if search_of(name) == pattern]
                found = {name: self.algs[name] for name in steps or select_names("algorithm", pattern, list(self.algs))}
            elif is_named or ":" in pattern:
                found = {name.rpartition(":")[2]: AlgSpec(AlgWrapper(model or pattern))}
            else:
                found = {name: AlgSpec(AlgWrapper(name)) for name in _builtin_models(pattern)}
            for name, alg in found.items():
                if chosen.setdefault(name, alg) != alg:
                    raise InputError(f"two algorithms are called {name!r}.")
        return chosen


def _builtin_models(pattern: str) -> list[str]:
    names = matching(pattern, list(BUILTIN_MODELS))
    if not names:
        raise InputError(f"{unknown('model', pattern, BUILTIN_MODELS)} Name your own as NAME=module:Class.")
    installed = [name for name in names if is_installed(name)]
    if installed and installed != names:
        warn(
            f"left out {', '.join(name for name in names if name not in installed)}, whose libraries are not installed."
        )
    return installed or names


def _alg_spec(name: str, entry: Any, folder: Path) -> AlgSpec:
    keys = ("model", "params", "tags", "val_metric", "input", "version", "device", "limits", "search", *_DERIVED_KEYS)
    entry = _section({"model": entry} if isinstance(entry, str) else entry, f"under algs.{name}", (*keys, *_ABX_KEYS))
    model: Any = _derived(name, entry) if entry.keys() & _DERIVED_KEYS else _model(name, entry, folder)
    if "search" in entry:
        model = Search(model, **_section(entry["search"], f"under algs.{name}.search", ("n", "seed", "space")))
    params = _section(entry.get("params"), f"under algs.{name}.params")
    wrapper = AlgWrapper(
        model, params, input=entry.get("input", "auto"), version=entry.get("version"), device=entry.get("device")
    )
    limits = _section(entry.get("limits"), f"under algs.{name}.limits", _LIMIT_KEYS)
    return AlgSpec(wrapper, _names(entry.get("tags"), f"algs.{name}.tags"), entry.get("val_metric"), limits)


def _model(name: str, entry: Mapping[str, Any], folder: Path) -> str | Representation:
    model = entry.get("model", name if name in BUILTIN_MODELS and "features" not in entry else None)
    if not isinstance(model, str) and (model is not None or entry.get("features") is None):
        raise InputError(f"algs.{name} needs a model (a built-in name, or module:Class), or features for ABX.")
    entry = {**entry, "pooling": None} if entry.get("pooling") == "none" else entry  # as on the command line
    if not (options := {key: entry[key] for key in _ABX_KEYS if entry.get(key) is not None}):
        return str(model)
    if model in BUILTIN_MODELS:
        raise InputError(f"algs.{name}.{next(iter(options))} is for ABX, and does not go with the model {model}.")
    for key in options.keys() & {"features", "times"}:
        options[key] = folder / Path(str(options[key])).expanduser()
    return Representation(**options, transformer=model)


def _derived(name: str, entry: Mapping[str, Any]) -> Derived:
    kind = "select" if "select" in entry else "ensemble"
    allowed = [kind, "tags", "val_metric", "limits", "version", *["steps"] * (kind == "ensemble")]
    if odd := [key for key in entry if key not in allowed]:
        raise InputError(f"algs.{name}.{odd[0]} does not go with {kind}.")
    with about(f"algs.{name}.{kind}"):
        members = _names(entry.get(kind), "it") or ()
        return Select(members) if kind == "select" else Ensemble(members, entry.get("steps", Ensemble.steps))


def _section(value: Any, where: str, keys: Collection[str] | None = None) -> dict[Any, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"expected `key: value` pairs {where}, got {str(value)[:60]!r}.")
    for key in value:
        if keys is not None and key not in keys:
            raise unknown("key", key, keys, where=where)
    return value


def _names(value: Any, key: str) -> list[str] | None:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise InputError(f"{key} must be a name, or a list of names.")
    return None if value is None else [str(item) for item in items]
