"""Jobs that fit a model on a split of a table."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tab_bench.data.common import ABX, SplitType
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, some
from tab_bench.run.config import RunConfig
from tab_bench.run.job_kind import JobKind, Setup
from tab_bench.run.jobs import Job
from tab_bench.store.results import ResultManager
from tab_models.alg_interfaces.alg_interfaces import AlgInterface, Deadline, FitContext
from tab_models.alg_interfaces.estimator_interface import EstimatorInterface, describe_offers
from tab_models.data.data import DictDataset
from tab_models.data.schema import weakest


@dataclass(frozen=True)
class Fitting(JobKind):
    model: AlgInterface
    on_gpu: bool = False

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def setup_key(self) -> Hashable:
        return self.model.uses_validation

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.model.libraries

    def obstacle(self, paths: Paths, info: TaskInfo, config: RunConfig) -> str | None:
        return table_obstacle(info, config, self.model.accepts)

    def check(self, infos: Sequence[TaskInfo]) -> None:
        self.model.check({info.task_type for info in infos})

    def remarks(self, infos: Sequence[TaskInfo]) -> list[str]:
        weighted = [info for info in infos if info.has_weights]
        unweighted = [str(info.task_desc) for info in weighted if not self.model.takes_weights(info.task_type)]
        if not unweighted:
            return []
        return [
            f"it cannot take row weights, so on {some(unweighted)} it is fitted without them, but scored with them."
        ]

    def describe_input(self, paths: Paths, info: TaskInfo) -> str | None:
        if not isinstance(self.model, EstimatorInterface):
            return None
        offers = self.model.offers(info.load_names(paths) if info.table_digests else None)
        return describe_offers(offers, is_classification=bool(info.get_n_classes()))

    def setup(self, paths: Paths, info: TaskInfo, config: RunConfig) -> Setup:
        return split_setup(paths, info, config, self.model.uses_validation)

    def evaluate(self, job: Job, table: Callable[[], DictDataset]) -> tuple[dict[str, bytes], dict[str, Any]]:
        info, config = job.recipe.info, job.recipe.config
        ds, splitter, result = table(), config.splitter_for(info), ResultManager()
        split, metrics = splitter.split(ds, job.split), config.metrics_for(info)
        seconds = job.recipe.limits.seconds
        deadline = Deadline(seconds, len(split.folds) + len(split.refits)) if seconds else None
        evaluations = self.model.eval(
            ds, split, metrics, replace(self.context(job), deadline=deadline), job.own_scratch
        )
        for mode, evaluation in evaluations.items():
            values = {name: value for name, value in vars(evaluation).items() if name not in ("output", "refusal")}
            result.add_results(mode == "cv", values | ({} if config.save_y_pred else {"y_preds": None}))
        outputs = [evaluation.output for evaluation in evaluations.values()]
        return result.to_files(config.y_pred_format), {
            "splitter": asdict(splitter),
            "cut_at": seconds if deadline and deadline.was_reached else None,
            "classifier_output": weakest(outputs) if ds.get_n_classes() else None,
            "refusal": evaluations["cv"].refusal,
        }

    def context(self, job: Job) -> FitContext:
        val_metric = job.recipe.config.val_metric_for(job.recipe.info)
        threads = job.recipe.limits.threads
        return FitContext(val_metric=val_metric, threads=threads, device=self.device, gpu_share=job.gpu_share)


def table_obstacle(info: TaskInfo, config: RunConfig, accepts: Callable[[str], bool]) -> str | None:
    if info.task_type == ABX or not accepts(info.task_type):
        return f"of type {info.task_type}, which it cannot do"
    split_type = config.split_type_for(info)
    if split_type in info.split_types:
        return None
    article = "an" if split_type == SplitType.OFFICIAL else "a"
    return f"without {article} {split_type.replace('-', ' ')}"


def split_setup(paths: Paths, info: TaskInfo, config: RunConfig, uses_validation: bool) -> Setup:
    config.splitter_for(info)  # refuses a task that is too small
    if info.tensor_infos["y"].get_n_features() > 1:
        raise InputError(f"{info.task_desc} has several targets, and tab_bench takes one.")
    protocol = config.protocol_for(paths, info, uses_validation)
    return Setup(config.n_cv, config.split_type_for(info), config.splits_for(paths, info), protocol)
