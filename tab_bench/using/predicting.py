"""A model's predictions for a table or file, as a DataFrame and as a CSV."""

import gzip
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.errors import InputError, about, some, warn
from tab_bench.fileio.outputs import staged_file
from tab_bench.formatting.tables import spreadsheet_text
from tab_bench.importers.options import ReadOptions
from tab_bench.using.estimator import TaskClassifier, TaskModel
from tab_bench.using.new_rows import NewRows


def predict_table(model: TaskModel, table: Any) -> pd.DataFrame:
    """Return `prediction`, and `p_<label>` for each class. A DataFrame's index is kept."""
    index = table.index if isinstance(table, pd.DataFrame) else None
    try:
        if not isinstance(model, TaskClassifier):
            return pd.DataFrame({"prediction": model.predict(table)}, index)
        probabilities = model.predict_proba(table)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{model.recipe.alg} failed on these rows: {type(error).__name__}: {error}") from error
    frame = pd.DataFrame(probabilities, index, columns=[f"p_{label}" for label in model.classes_])
    frame.insert(0, "prediction", model.labels_for(probabilities))
    return frame


def predict_file(model: TaskModel, path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return one row for each row of the file. A note or total that cannot be read gets an empty one."""
    with about(path):
        rows = NewRows(path, model.columns_, options)
        try:
            return predict_table(model, rows.features)
        except InputError:
            data, strays = rows.rows_of_data()
            if not strays or data.empty:
                raise
        predictions = predict_table(model, data)
    warn(f"{path}: no prediction for {some(strays)}.")
    if isinstance(model, TaskClassifier):  # or the gaps would make floats of its labels
        predictions = predictions.astype({"prediction": object})
    return predictions.reindex(rows.features.index)


def write_predictions(predictions: pd.DataFrame, out: Path) -> None:
    labels = predictions["prediction"]
    if labels.dtype.kind == "O":
        written = {label: spreadsheet_text(str(label)) for label in labels.dropna().unique()}
        predictions = predictions.assign(prediction=labels.map(written))
    opener: Any = gzip.open if out.suffix == ".gz" else open
    with staged_file(out) as staged, opener(staged, "wt", newline="", encoding="utf-8") as file:
        predictions.to_csv(file, index=False, lineterminator="\n")
