"""The Python calls that put a model to use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.api import STORE_DOC, python_call
from tab_bench.data.paths import Paths, Store, as_paths
from tab_bench.data.tasks import one_task
from tab_bench.errors import InputError, OptionError
from tab_bench.importers.options import ReadOptions
from tab_bench.machine.host import usable_cores
from tab_bench.options import Pairs, Text, checked
from tab_bench.run.config import Limits
from tab_bench.run.fitting import Fitting
from tab_bench.spec import Spec
from tab_bench.using.estimator import TaskModel
from tab_bench.using.final_fit import fit_for_use
from tab_bench.using.model_file import check_model_output, check_output, load_model, save_model
from tab_bench.using.naming import Models, final_algorithm, stored_results
from tab_bench.using.predicting import predict_file, predict_table, write_predictions
from tab_bench.using.thresholds import DecisionRule

File = str | os.PathLike[str]

THRESHOLD_DOC = """
cost_fp, cost_fn : float, optional
    The costs of a false positive and of a false negative, by which the threshold between two classes is chosen.
    If only one is given, the other is 1.
precision : float, optional
    Choose the threshold with the most recall, or the least cost, among those with at least this precision.
"""


@python_call(store=STORE_DOC, threshold=THRESHOLD_DOC)
def fit(
    alg: Any,
    task: str,
    store: Store = None,
    *,
    spec: File | None = None,
    with_algs: Mapping[str, Any] | None = None,
    out: File | None = None,
    threads: int | None = None,
    cost_fp: float | None = None,
    cost_fn: float | None = None,
    precision: float | None = None,
) -> TaskModel:
    """Fit an algorithm on all rows of a task, for use. The store is only read.

    Parameters
    ----------
    alg : str, model or dict
        A name from the store or the spec, a built-in model, or "NAME=module:Class". Or a model as `benchmark` takes
        it, alone or under its name, as in `{"mine": Ridge()}`.
    task : str
        A stored task.
    {store}
    spec : path, optional
        A YAML file that describes the algorithm or its members.
    with_algs : dict, optional
        Members of a selection or ensemble by name. Only those that are your own code need to be given.
    out : path, optional
        Also save the model to this file.
    threads : int, optional
        The default is all cores.
    {threshold}

    Returns
    -------
    TaskClassifier or TaskRegressor
        A fitted scikit-learn estimator, which reads a DataFrame as the task's import did.
    """
    rule = DecisionRule(cost_fp=cost_fp, cost_fn=cost_fn, precision=precision)
    described = Spec.read(Path(spec)) if spec else Spec()
    added = dict(Spec.of_models(checked("with_algs", with_algs or {}, Pairs).items()).algs)
    if not isinstance(alg, str):
        models = alg if isinstance(alg, Mapping) else {getattr(alg, "__name__", type(alg).__name__): alg}
        given = Spec.of_models(models.items())
        alg = final_algorithm(given, list(models))
        added |= given.algs
    described = replace(described, algs={**described.algs, **added})
    return run_fit(as_paths(store), described, alg, task, out=Path(out) if out else None, threads=threads, rule=rule)


def run_fit(
    paths: Paths,
    spec: Spec,
    alg: str,
    task: str,
    *,
    members: Sequence[str] = (),
    out: Path | None,
    threads: int | None,
    rule: DecisionRule,
) -> TaskModel:
    """`alg` may be `NAME=module:Class`, and each of `members` is."""
    threads = usable_cores() if threads is None else Limits(threads=threads).threads
    if out:
        check_model_output(out, inputs=[spec.path], paths=paths)
    info = one_task(paths.require(), checked("task", task, Text)).load_info(paths)
    if info.task_kind.name != Fitting.task_kind or info.tensor_infos["y"].get_n_features() > 1:
        raise InputError(f"{info.task_desc} is no table with one target, so there is no model to fit for it.")
    if not info.task_desc.has_arrays(paths):
        raise InputError(f"the store has no rows of {info.task_desc}. Import its table.")
    if members:
        spec = replace(spec, algs={**spec.algs, **Spec().choosing(members).algs})
    if alg not in spec.algs and ("=" in alg or ":" in alg):
        named = Spec().choosing([alg]).algs
        alg, spec = next(iter(named)), replace(spec, algs={**spec.algs, **named})
    config = spec.run_config()
    if alg in spec.algs and spec.algs[alg].val_metric:
        config = replace(config, val_metric=spec.algs[alg].val_metric)
    models = Models(paths, spec, alg)
    models.warn_of_changes()
    results = stored_results(paths, info, alg, models, config)
    model = fit_for_use(paths, info, alg, models, results=results, threads=threads, rule=rule, config=config)
    if out:
        save_model(model, out)
    return model


@python_call()
def predict(
    model: TaskModel | File,
    table: Any,
    out: File | None = None,
    *,
    encoding: str | None = None,
    header: bool = True,
    separator: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Predict each row of a table or file.

    Parameters
    ----------
    model : estimator or path
        What `fit` or `pick` has returned or saved. A model file is code, so name only one that you trust.
    table : DataFrame, array or path
        The rows, or a file in any form that an import takes. Its columns may be in any order, and among others.
    out : path, optional
        Also write the predictions to this CSV.
    encoding, separator, sheet : str, optional
        How the file is laid out, where that differs from the imported one and cannot be guessed.
    header : bool, default True
        False says that the first row is data. It is also that if it was in the imported file.

    Returns
    -------
    DataFrame
        One row for each input row, in their order: `prediction`, and `p_<label>` for each class.
    """
    options = ReadOptions(encoding=encoding, header=header, separator=separator, sheet=sheet)
    model_path, table_path = (Path(part) if isinstance(part, str | os.PathLike) else None for part in (model, table))
    if out:
        check_output(Path(out), inputs=[model_path, table_path])
    loaded = load_model(model_path) if model_path else model
    if not isinstance(loaded, TaskModel):
        raise OptionError("model", f"must be what fit or pick has returned or saved, not a {type(model).__name__}.")
    predictions = predict_file(loaded, table_path, options) if table_path else predict_table(loaded, table)
    if out:
        write_predictions(predictions, Path(out))
    return predictions
