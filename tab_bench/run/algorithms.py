"""An algorithm: what the user names (`AlgWrapper`), what that resolves to, and its folder in the store."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from tab_bench.abx.representation import Representation
from tab_bench.data.paths import CONFIG_FILE, Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, about, unknown, warn, whole_number
from tab_bench.fileio.atomic import write_file, write_folder
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.fileio.yaml_files import dump_yaml
from tab_bench.run.combining import Combining
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.derived import Derived, step_name
from tab_bench.run.executors import Worker
from tab_bench.run.fitting import Fitting
from tab_bench.run.identity import CodeHash, Description
from tab_bench.run.jobs import JobGroup, JobKind, Setup
from tab_bench.run.settings import restoring_settings, set_by_import, settings_of
from tab_bench.run.source_files import Sources
from tab_bench.run.user_code import is_outside_environment
from tab_bench.run.worker import Imports, Order, is_tidy
from tab_bench.store.alg_folder import IDENTITY_FILE, TAGS_FILE, WRAPPER_FILE
from tab_bench.store.keys import Series
from tab_bench.store.origin import algorithm_fingerprint, reads_table, without_table
from tab_models.alg_interfaces.boosting import Booster
from tab_models.alg_interfaces.builtin import require_gpu_support
from tab_models.alg_interfaces.estimator_interface import INPUTS, only_transforms
from tab_models.alg_interfaces.estimator_parts import declared_params, parts
from tab_models.registry import as_model, import_named, instantiate
from tab_models.search_spaces import SPACES, Space, draw


@dataclass(frozen=True)
class AlgWrapper:
    """A model and its parameters.

    `model` is a built-in name, `module:Class`, a class, or an instance of an estimator or `AlgInterface`. For ABX
    tasks it is a transformer in one of these forms, or a `Representation`.
    `input="dataframe"` gives an estimator the original columns. Raising `version` makes earlier results stale.
    With `device="cuda"`, each job gets a GPU.
    """

    model: Any
    params: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    input: str = "auto"
    version: int | str | None = None
    device: str | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        params: Mapping[str, Any] | None = None,
        *,
        input: str = "auto",
        version: int | str | None = None,
        device: str | None = None,
    ) -> "AlgWrapper":
        return cls(model, params or {}, input=input, version=version, device=device)

    def fingerprint(self) -> str:
        """Return a digest of the model's class, version and non-default parameters."""
        return algorithm_fingerprint(Algorithm.resolve(self).identity)


class Request(NamedTuple):
    """What is asked of one algorithm."""

    name: str
    wrapper: AlgWrapper
    infos: Sequence[TaskInfo]
    config: RunConfig
    limits: Limits


@dataclass(frozen=True)
class Algorithm:
    """A wrapper as it was when its jobs were added."""

    wrapper: AlgWrapper
    kind: JobKind
    identity: dict[str, Any]
    sources: Sources
    code: CodeHash
    first_release_hash: Callable[[], str | None]  # the `source_hash` that the first release gave these files

    @classmethod
    def resolve(cls, wrapper: AlgWrapper) -> "Algorithm":
        if not isinstance(wrapper.params, Mapping) or not all(isinstance(name, str) for name in wrapper.params):
            raise InputError(f"params must map names to values, got {wrapper.params!r}.")
        try:
            wrapper = copy.deepcopy(wrapper)  # the caller may go on changing the estimator
        except Exception as error:
            raise InputError(f"the model cannot be copied ({error}). Create that part in fit() instead.") from error
        kind, description, version = _resolved(wrapper)
        identity = {
            "model": description.name,
            "version": str(version) if wrapper.version is None else f"{version}/{wrapper.version}",
            "params": description.params,
            "defaults": description.defaults,
        }
        factories = [wrapper.model] if callable(wrapper.model) and hasattr(wrapper.model, "__name__") else []
        code = [*description.code, *factories]
        code_hash = CodeHash(code, description.state, [description.params, description.defaults])
        sources = Sources(code, description.state, code_hash.loaded_by_name)

        @cache
        def first_release_hash() -> str | None:
            state = description.state | description.library_state
            return Sources(code, state, is_own=is_outside_environment).whole_files_hash

        return cls(wrapper, kind, identity, sources, code_hash, first_release_hash)

    @cached_property
    def record(self) -> dict[str, Any]:
        """What every result's `run.json` says of it."""
        own_sources = {name: digest(self.sources.files[name]) for name in self.sources.own_files}
        return {
            "algorithm": self.identity,
            "source_hash": self.code.digest,
            "own_sources": own_sources,
            "device": self.kind.device,
        }

    def job_group(
        self,
        series: Series,
        paths: Paths,
        info: TaskInfo,
        setup: Setup,
        data: Mapping[str, Any],
        config: RunConfig,
        limits: Limits,
        rerun: int | None = None,
    ) -> JobGroup:
        data = data if reads_table(self.identity) else without_table(data)
        record = {**self.record, "protocol": setup.protocol, "data": data}
        if rerun is not None:
            record["rerun"] = rerun
        libraries = frozenset([*self.kind.libraries, *self.sources.libraries])
        limits = replace(limits, gpu=None) if limits.gpu and self.kind.device == "cpu" else limits
        module = model_module(self.wrapper.model)
        return JobGroup(series, paths, info, self.kind, setup, config, limits, libraries, record, module)

    def save(
        self, paths: Paths, name: str, tags: Sequence[str], extra_files: Mapping[str, bytes], keep_config: bool
    ) -> None:
        """Write `algs/<name>`. A source file that changed moves to `src/earlier/`, since results came from it."""
        files = {f"src/{path}": content for path, content in {**self.sources.all_files(), **extra_files}.items()}
        files[TAGS_FILE] = dump_yaml(list(tags))
        files[IDENTITY_FILE] = canonical(self.identity).encode()
        if not keep_config:
            files[CONFIG_FILE] = dump_yaml(self._extended_config(name))
            files |= self._backup(name)
        folder = paths.alg(name)
        if not folder.exists():
            write_folder(folder, files)
            return
        for relative, content in files.items():
            path = folder / relative
            if relative.startswith("src/") and path.is_file() and (old := path.read_bytes()) != content:
                write_file(folder / "src" / "earlier" / f"{digest(old)}-{path.name}", old)
            write_file(path, content)

    def _extended_config(self, name: str) -> dict[str, Any]:
        return {
            **self.identity["defaults"],
            **self.identity["params"],
            **({"sub_algs": list(self.kind.members)} if isinstance(self.kind, Combining) else {}),
            "alg_name": name,
            "pred_params_name": "",
            "wrapper_class_name": self.identity["model"],
            "tab_bench_fingerprint": algorithm_fingerprint(self.identity),
        }

    def _backup(self, name: str) -> dict[str, bytes]:
        import dill

        try:
            return {WRAPPER_FILE: dill.dumps(self.wrapper)}
        except Exception as error:
            warn(f"{name}: dill cannot write the backup wrapper.pkl ({error}). Nothing depends on it.")
            return {}


def _resolved(wrapper: AlgWrapper) -> tuple[JobKind, Description, int]:
    """Return what the wrapper's jobs do, its description, and the version of that code."""
    if isinstance(wrapper.model, Derived):
        if wrapper.params or wrapper.device or wrapper.input != "auto":
            raise InputError("a selection or ensemble fits nothing, so it takes no params, input or device.")
        description = Description(wrapper.model, {})
        description.name, description.code = type(wrapper.model).__name__.lower(), []
        return Combining(wrapper.model), description, 1
    if not isinstance(given := wrapper.model, Representation):
        if not only_transforms(made := instantiate(given, wrapper.params)):
            model = as_model(made, wrapper.input)
            if wrapper.device == "cuda":
                require_gpu_support(model)
            on_gpu = _device(wrapper.device) == "cuda" if wrapper.device else _asks_for_gpu(made, wrapper.params)
            return Fitting(model, on_gpu), Description(model, wrapper.params), model.version
        given = Representation(transformer=made)
    elif given.transformer is not None:
        given = replace(given, transformer=instantiate(given.transformer, wrapper.params))
    elif wrapper.params:
        raise InputError("params are for a model or transformer, and features take none.")
    if wrapper.input not in INPUTS:
        raise unknown("input", wrapper.input, INPUTS)
    from tab_bench.kinds.abx_scoring import Scoring  # loads LLVM

    scoring = Scoring.of(replace(given, device=_device(wrapper.device or given.device)), wrapper.input)
    description = Description(scoring.described, {})
    description.params |= {} if wrapper.input == "auto" else {"(input)": wrapper.input}
    return scoring, description, 1


def _device(name: Any) -> str:
    if str(name) not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu or cuda, not {name!r}. Choose among GPUs with CUDA_VISIBLE_DEVICES.")
    return str(name)


def _asks_for_gpu(model: Any, given: Mapping[str, Any]) -> bool:
    """Jobs on the CPU see no GPU, so a model whose own parameters name one must get one."""
    all_params = [given, *(declared_params(part) or getattr(part, "__dict__", {}) for part in parts(model))]
    named = (str(params.get(key)).lower() for params in all_params for key in ("device", "device_type", "task_type"))
    return any(name.startswith(("cuda", "gpu")) for name in named)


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


def model_target(model: Any) -> str | None:
    """Return that name of a model, or of a representation's transformer."""
    for candidate in (model, getattr(model, "transformer", None)):
        if isinstance(candidate, str) and ":" in candidate:
            return candidate
    return None


def model_module(model: Any) -> str | None:
    target = model_target(model)
    return target and target.partition(":")[0]


@contextmanager
def importing_model(model: Any, limits: Limits) -> Iterator[None]:
    """Run the block under the settings that the model's module makes, and leave none of them behind."""
    target, module = model_target(model), model_module(model)
    if not (target and module):
        yield
        return
    if module not in sys.modules:
        if limits.seconds:
            _try_in_worker(module, limits.seconds)
        with restoring_settings() as changes:
            import_named(target)
        set_by_import[module] = changes
    with restoring_settings(settings_of(module)):
        yield


def _try_in_worker(module: str, seconds: float) -> None:
    """Only another process can be ended whatever it does. An exception is left to our own import to report."""
    if is_tidy(module):
        return
    order = Order(None, Limits(time=seconds), Imports((module,)))
    worker = Worker(order, None, {}, sys.path)
    try:
        worker.start(order)
        cause = worker.wait().cause
    finally:
        worker.stop()
    if cause and cause.kind in ("timeout", "crash"):
        raise InputError(f"cannot import {module!r}: {cause.message}.")
