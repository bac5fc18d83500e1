"""How to evaluate (`RunConfig`), and what one job may use (`Limits`)."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

from tab_bench.data.common import ABX_METRIC, SplitType, as_list
from tab_bench.data.metric_choice import (
    KINDS,
    ONE_MINUS_R2,
    RANKING_METRICS,
    MetricOption,
    builtin_fits,
    metrics_by_kind,
)
from tab_bench.data.paths import Paths
from tab_bench.data.task_files import ValidationGuide
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, count, unknown, warn, whole_number
from tab_bench.units import parse_bytes, parse_seconds
from tab_models.data.schema import TaskType
from tab_models.data.splits import GuidedSplitter, Splitter
from tab_models.metrics import DEFAULT_VAL_METRICS, check_metric, default_metrics

DEFAULT_N_SPLITS = 10
MAX_SPLITS = 100_000
MAX_FOLDS = 1000  # and refits. A job keeps each one's predictions for all rows.
MAX_THREADS = 4096
_CAPS = ("max_trainval_samples", "max_test_samples")


def chosen_metrics(metric: MetricOption) -> dict[str, str]:
    """Return the built-in metric to rank each kind of table by. It is empty where the option leaves that open."""

    def fits(name: str, kind: str) -> bool:
        return builtin_fits(name.replace(ONE_MINUS_R2, "nrmse"), kind)

    return metrics_by_kind(metric, dict.fromkeys(KINDS, ""), fits)


@dataclass(frozen=True)
class RunConfig:
    """The protocol: runs splits `min_split_idx` to `n_tt_splits - 1`. The positional arguments are pytabkit's."""

    n_tt_splits: int
    n_cv: int = 1
    n_refit: int = 0
    use_default_split: bool | None = None  # false asks for the random split
    trainval_fraction: float = 0.8
    train_fraction: float = 0.75
    save_y_pred: bool = False
    min_split_idx: int = 0
    metrics: Sequence[str] | None = None
    max_trainval_samples: int | None = None
    max_test_samples: int | None = None
    _: KW_ONLY
    split_type: str = ""  # by default each task's own; see `split_type_for`
    val_metric: MetricOption = None
    y_pred_format: str = "npz"  # or "msgpack", inside other.msgpack.gz

    # pytabkit's, so that a ported script gives its numbers
    _default_val_metrics: ClassVar[Mapping[str, str]] = {
        "binary": "class_error",
        "multiclass": "class_error",
        "regression": "rmse",
    }

    def __post_init__(self) -> None:
        self._whole("n_tt_splits", 1, MAX_SPLITS)
        self._whole("n_cv", 1, MAX_FOLDS)
        self._whole("n_refit", 0, MAX_FOLDS)
        self._whole("min_split_idx", 0, self.n_tt_splits - 1)
        for name in _CAPS:
            if getattr(self, name) is not None:
                self._whole(name, 1)
        for name in ("trainval_fraction", "train_fraction"):
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < 1:
                raise InputError(f"{name} must be a number between 0 and 1, got {value!r}.")
        for name, allowed in (("use_default_split", (True, False, None)), ("save_y_pred", (True, False))):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be true or false, got {getattr(self, name)!r}.")
        self._settle_split_type()
        if self.y_pred_format not in ("npz", "msgpack"):
            raise unknown("y_pred_format", self.y_pred_format, ("npz", "msgpack"))
        if not isinstance(self.metrics or [], Sequence):
            raise InputError(f"metrics must be a list of names, got {self.metrics!r}.")
        for metric in as_list(self.metrics):
            check_metric(str(metric))
        metrics_by_kind(self.val_metric, self._default_val_metrics, builtin_fits)

    def _whole(self, name: str, least: int, most: int | None = None) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), least, most))

    def _settle_split_type(self) -> None:
        split_type = self.split_type or ""
        if not split_type and self.use_default_split is not None:
            split_type = SplitType.DEFAULT if self.use_default_split else SplitType.RANDOM
        if split_type and split_type not in SplitType.ALL:
            raise unknown("split type", split_type, SplitType.ALL)
        if self.use_default_split and split_type != SplitType.DEFAULT:
            raise InputError("split_type and use_default_split contradict each other. Give one of them.")
        if self._has_caps and split_type in (SplitType.OFFICIAL, SplitType.GROUP, SplitType.TIME):
            raise InputError(f"max_trainval_samples and max_test_samples cap a random split, and no {split_type}.")
        object.__setattr__(self, "split_type", split_type)

    @property
    def _has_caps(self) -> bool:
        return bool(self.max_trainval_samples or self.max_test_samples)

    def split_type_for(self, info: TaskInfo) -> str:
        """Return the chosen split type, or else the one that the task's import declared."""
        return self.split_type or info.default_split_type

    def warn_of_idle_settings(self, infos: Sequence[TaskInfo]) -> None:
        """A setting that shapes no result on these tasks is no error, since flags may have overridden a spec."""
        idle_caps = _CAPS if self.split_type else ()  # with a declared split, `splitter_for` refuses them
        unused = {
            SplitType.DEFAULT: ("trainval_fraction", "train_fraction", *idle_caps),
            SplitType.OFFICIAL: ("trainval_fraction",),
        }
        reasons: dict[str, str] = {}
        for split_type in {self.split_type_for(info) for info in infos}:
            reasons |= dict.fromkeys(unused.get(split_type, ()), f"the {split_type}")
        reasons |= {"train_fraction": f"{self.n_cv} folds"} if self.n_cv > 1 else {}
        for name, reason in reasons.items():
            if getattr(self, name) != getattr(RunConfig, name):
                warn(f"{name} has no effect with {reason}.")
        kinds = {info.kind for info in infos} & {*KINDS}
        is_one_name = isinstance(self.val_metric, str) and "=" not in self.val_metric and self.val_metric != ABX_METRIC
        for name, metrics in (("val_metric", [str(self.val_metric)] * is_one_name), ("metrics", as_list(self.metrics))):
            for metric in metrics if kinds else ():
                if not any(builtin_fits(metric, kind) for kind in kinds):
                    warn(f"{name}: {metric} fits none of these tasks, so it has no effect.")

    def splits_for(self, paths: Paths, info: TaskInfo) -> range:
        n_available = self.n_splits_available(paths, info) or self.n_tt_splits
        return range(self.min_split_idx, min(self.n_tt_splits, n_available))

    def n_splits_available(self, paths: Paths, info: TaskInfo) -> int | None:
        """A task has only so many official splits and time splits. The other types have no end."""
        split_type = self.split_type_for(info)
        if split_type == SplitType.OFFICIAL:
            return info.guides[split_type]["n"]
        if split_type == SplitType.TIME:
            return len(self._time_origins(paths, info))
        return None

    def _time_origins(self, paths: Paths, info: TaskInfo) -> list[int]:
        times = info.load_task(paths, with_names=False).ds.guides[SplitType.TIME]
        return self._guided_splitter(info, SplitType.TIME).distinct_origins(times)

    def storing(self, metric: MetricOption) -> "RunConfig":
        """Return a protocol that also stores the metrics to rank by."""
        stored = as_list(self.metrics) or [*default_metrics(2), *default_metrics(0)]
        ranked = {name or RANKING_METRICS[kind] for kind, name in chosen_metrics(metric).items()}
        extra = sorted({name.replace(ONE_MINUS_R2, "nrmse") for name in ranked} - {*stored})
        return replace(self, metrics=stored + extra) if extra else self

    def val_metric_for(self, info: TaskInfo) -> str:
        return metrics_by_kind(self.val_metric, self._default_val_metrics, builtin_fits)[info.kind]

    def metrics_for(self, info: TaskInfo) -> list[str]:
        """Return the chosen metrics that fit the task, or else the default ones, and the validation metric."""
        chosen = [metric for metric in as_list(self.metrics) if builtin_fits(metric, info.kind)]
        return list(dict.fromkeys([*(chosen or default_metrics(info.get_n_classes())), self.val_metric_for(info)]))

    def splitter_for(self, info: TaskInfo) -> Splitter | GuidedSplitter:
        split_type = self.split_type_for(info)
        if split_type not in info.split_types:
            raise InputError(f"{info.task_desc} has no {split_type}. It has: {', '.join(info.split_types)}.")
        if self._has_caps and not self.split_type and split_type != SplitType.RANDOM:
            raise InputError(
                f"{info.task_desc} was imported with a {split_type}, and max_trainval_samples and max_test_samples cap "
                "only a random split. Leave them out, or give --split-type random-split (split_type=)."
            )
        if split_type in info.guides:
            return self._guided_splitter(info, split_type)
        if split_type == SplitType.DEFAULT and info.validation_guide:
            return self._guided_validation(info, info.validation_guide)
        return self._plain_splitter(info, split_type)

    def _guided_splitter(self, info: TaskInfo, split_type: str) -> GuidedSplitter:
        splitter = GuidedSplitter(
            guide=split_type,
            trainval_fraction=float(self.trainval_fraction),
            train_fraction=float(self.train_fraction),
            n_cv=self.n_cv,
            n_refit=self.n_refit,
            skips_repeats=split_type == SplitType.TIME,
        )
        n, unit = info.guides[split_type]["n"], split_type.removesuffix("-split")
        if split_type == SplitType.OFFICIAL:
            n, unit = info.n_samples // 2, "row"
        if n <= splitter.least_units:
            raise InputError(f"{info.task_desc} has too few {unit}s for a test set and {count(self.n_cv, 'fold')}.")
        return splitter

    def _guided_validation(self, info: TaskInfo, guide: ValidationGuide) -> GuidedSplitter:
        splitter = GuidedSplitter(
            guide=guide.split_type, first_test_row=info.default_split_idx, n_cv=self.n_cv, n_refit=self.n_refit
        )
        if guide.n_units < splitter.least_units:
            units = count(guide.n_units, guide.split_type.removesuffix("-split"))
            raise InputError(f"{info.task_desc} has {units} outside its test rows, too few for {self.n_cv} folds.")
        return splitter

    def _plain_splitter(self, info: TaskInfo, split_type: str) -> Splitter:
        if info.default_split_idx is None or split_type == SplitType.RANDOM:
            splitter = Splitter.random(
                info.n_samples,
                trainval_fraction=self.trainval_fraction,
                train_fraction=self.train_fraction,
                max_trainval_samples=self.max_trainval_samples or info.max_n_trainval,
                max_test_samples=self.max_test_samples,
                n_cv=self.n_cv,
                n_refit=self.n_refit,
            )
        else:
            splitter = Splitter.default(info.n_samples, info.default_split_idx, n_cv=self.n_cv, n_refit=self.n_refit)
        if splitter.n_test < 1 or splitter.n_val < 1:
            lacking = (
                "test rows"
                if splitter.n_test < 1
                else "validation rows"
                if self.n_cv == 1
                else f"rows for {self.n_cv} folds"
            )
            raise InputError(f"{info.task_desc} is too small: its {info.n_samples} rows leave no {lacking}.")
        return splitter

    def protocol_for(self, paths: Paths, info: TaskInfo, uses_validation: bool) -> dict[str, Any]:
        """Return the settings that shape a result on this task, and that its path does not show."""
        split_type = self.split_type_for(info)
        protocol: dict[str, Any] = {"n_refit": self.n_refit}
        if uses_validation:
            protocol["val_metric"] = self.val_metric_for(info)
        if split_type == SplitType.DEFAULT:
            if info.validation_guide:
                protocol["validation_guide"] = info.guides[info.validation_guide.split_type]["digest"]
            return {**protocol, "default_split_idx": info.default_split_idx}
        if split_type != SplitType.OFFICIAL:
            protocol["trainval_fraction"] = float(self.trainval_fraction)
        if self.n_cv == 1:
            protocol["train_fraction"] = float(self.train_fraction)
        if split_type == SplitType.TIME:
            origins = self._time_origins(paths, info)
            if origins != list(range(len(origins))):  # then a split's number is not that of its origin
                protocol["time_origins"] = origins
        splitter = self.splitter_for(info)
        if isinstance(splitter, GuidedSplitter):
            return {**protocol, "split_guide": info.guides[split_type]["digest"]}
        if splitter.n_trainval < Splitter.random(info.n_samples, trainval_fraction=self.trainval_fraction).n_trainval:
            protocol["max_trainval_samples"] = splitter.n_trainval
        if splitter.n_trainval + splitter.n_test < info.n_samples:
            protocol["max_test_samples"] = splitter.n_test
        return protocol


class SpecConfig(RunConfig):
    """The protocol of a spec, a command, `benchmark` or `race`. It validates by log loss unless told otherwise."""

    _default_val_metrics: ClassVar[Mapping[str, str]] = {
        "binary": DEFAULT_VAL_METRICS[TaskType.CLASSIFICATION],
        "multiclass": DEFAULT_VAL_METRICS[TaskType.CLASSIFICATION],
        "regression": DEFAULT_VAL_METRICS[TaskType.REGRESSION],
    }


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one job may use. `time` is seconds or text such as `30m`; `memory` is bytes or text such as `8GB`.

    `gpu` is the share of a device that a job on a GPU takes. By default that is learned, or else all of it.
    """

    time: float | str | None = None
    memory: float | str | None = None
    threads: int = 1
    gpu: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "threads", whole_number("threads", self.threads, 1, MAX_THREADS))
        if self.gpu is not None and not (isinstance(self.gpu, Real) and 0.01 <= float(self.gpu) <= 1):
            raise InputError(f"gpu is a share of one device, from 0.01 to 1, got {self.gpu!r}.")
        if self.seconds == 0:
            raise InputError("the time limit must be above 0.")
        if self.n_bytes is not None and self.n_bytes < 10**6:
            raise InputError(f"the memory limit {self.memory!r} is under 1MB. Give it with a unit, such as 8GB.")

    @classmethod
    def from_mapping(cls, limits: Mapping[str, Any]) -> "Limits":
        names = [field.name for field in fields(cls)]
        if not isinstance(limits, Mapping):
            raise InputError(f"limits must map names to values, as in {{'time': '30m'}}, got {limits!r}.")
        for name in limits.keys() - names:
            raise unknown("limit", name, names)
        return cls(**limits)

    @cached_property
    def seconds(self) -> float | None:
        return None if self.time is None else parse_seconds(self.time)

    @cached_property
    def n_bytes(self) -> float | None:
        return None if self.memory is None else parse_bytes(self.memory)
