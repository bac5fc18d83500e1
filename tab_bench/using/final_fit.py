"""The last fit of an algorithm: on all rows of a task, with what validation rows have chosen."""

from collections.abc import Mapping, Sequence

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import about, warn
from tab_bench.run.algorithms import AlgWrapper
from tab_bench.run.config import RunConfig, SpecConfig
from tab_bench.store.keys import ResultKey
from tab_bench.using.estimator import Member, Recipe, TaskClassifier, TaskModel, TaskRegressor, columns_for
from tab_bench.using.thresholds import DecisionRule, decide
from tab_bench.using.validation import Validation


def fit_for_use(
    paths: Paths,
    info: TaskInfo,
    alg: str,
    models: Mapping[str, AlgWrapper],
    *,
    results: Sequence[ResultKey],
    threads: int,
    rule: DecisionRule | None = None,
    config: RunConfig | None = None,
) -> TaskModel:
    """Fit `alg` on all rows of a task. Nothing is written to the store.

    `models` has `alg` and any members, with a search as its steps. The stored `results` give the number of trees or
    epochs, a selection's choice and an ensemble's weights. What they do not give is found now, on their first split,
    or without any on the first of `config`. With a `rule`, the classifier has a threshold and its `decision_`.
    """
    if rule:
        rule.check(info)
    # A threshold is judged on one split's test rows, which the other splits have validated on.
    validation = Validation(paths, info, models, results[:1] if rule else results, config or SpecConfig(1), threads)
    ds = validation.ds
    members = []
    for name, share in validation.shares(alg).items():
        kind = validation.fitting(name)
        with about(name):
            kind.check([info])
        for remark in kind.remarks([info]):
            warn(f"{name}: {remark}")
        members.append(Member(name=name, model=kind.model, share=share, context=validation.context(name)))
    columns = columns_for(ds, members)
    recipe = Recipe(alg, str(info.task_desc), members, columns)
    if not info.get_n_classes():
        return TaskRegressor(recipe, n_jobs=threads).fit_rows(ds, columns)
    if not rule:
        return TaskClassifier(recipe, n_jobs=threads).fit_rows(ds, columns)
    decision = decide(rule, ds, validation.held_out(alg))
    model = TaskClassifier(recipe, threshold=decision.threshold, positive=decision.positive, n_jobs=threads)
    model.fit_rows(ds, columns).decision_ = decision
    return model
