"""Errors from a CSV or DataFrame of published results, which stands in for a store."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.data.common import select_names
from tab_bench.errors import InputError, about, some, unknown
from tab_bench.fileio.text_tables import DelimitedText, find_column
from tab_bench.formatting.tables import from_spreadsheet
from tab_bench.scores.scores import Scores, TaskFacts, is_named_ensemble, split_order
from tab_bench.scores.selection import Selection

_REQUIRED = ("method", "task", "split", "error")
_NUMBERS = ("error", "val_error", "fit_s", "n_samples", "n_features", "test_share")
_OPTIONAL = (*_NUMBERS[1:], "imputed", "suite", "metric", "task_type")
_NO_NUMBER = ("", "NA", "nan", "NaN")
_FEWEST_DIGITS = 3  # shorter numbers were typed, not rounded
_SAMPLE_SIZE = 2000
_ROUNDING = 1e-15  # 1 - AUC can come out this far from 0
# TabArena and AMLB name each task's metric as scikit-learn does, and have one for each task type.
_THEIR_METRICS = {"roc_auc": "1-auc_ovr", "log_loss": "cross_entropy"}
_KINDS_BY_METRIC = {"roc_auc": "binary", "log_loss": "multiclass", "rmse": "regression"}


def load_published(selection: Selection) -> Scores:
    """Read the columns `method, task, split, error`. An empty error is a result that failed."""
    if isinstance(selection.results, pd.DataFrame):
        frame = selection.results
        rows = _Rows(frame, list(map(str, frame)), lambda row: f"row {frame.index[row]}", has_commas=False)
        return _scores(rows, selection)
    if not isinstance(selection.results, str | os.PathLike):
        raise InputError("results must be a CSV file or a DataFrame, with the columns method, task, split and error.")
    with about(selection.results):
        return _scores(_read(Path(selection.results)), selection)


class _Rows:
    """The columns that mean something to us. `locate` turns a position into the place that a user can find."""

    def __init__(self, frame: pd.DataFrame, header: list[str], locate: Callable[[int], str], has_commas: bool) -> None:
        self._locate, self._has_commas, self._kept = locate, has_commas, np.arange(len(frame))
        self._columns = {name: frame.iloc[:, j] for name, j in _positions(header).items()}

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def __len__(self) -> int:
        return len(self._kept)

    def keep(self, mask: np.ndarray) -> None:
        self._kept = self._kept[mask]
        self._columns = {name: column[mask] for name, column in self._columns.items()}

    def refuse(self, mask: np.ndarray, problem: str | Callable[[int], str]) -> None:
        if mask.any():
            row = int(mask.argmax())
            raise InputError(f"{self._locate(self._kept[row])}: {problem(row) if callable(problem) else problem}")

    def labels(self, column: str, convert: Callable[[str], Any] = str) -> tuple[np.ndarray, list[Any]]:
        """Return a code for each row, and the labels that they stand for."""
        if column not in self:
            return np.zeros(len(self), int), [convert("")]
        codes, values = pd.factorize(self._columns[column], use_na_sentinel=False)
        known: dict[Any, int] = {}
        merged = [known.setdefault(convert(_label(value)), len(known)) for value in values]
        return np.array(merged, int)[codes], list(known)

    def names(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Return labels of which none may be empty."""
        codes, labels = self.labels(column)
        if "" in labels:
            self.refuse(codes == labels.index(""), f"the {column} is empty.")
        return codes, labels

    def numbers(self, column: str) -> np.ndarray:
        if column not in self:
            return np.full(len(self), np.nan)
        cells = self._columns[column]
        if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            codes, texts = self.labels(column)
            parsed = [_number(text.replace(",", ".") if self._has_commas else text) for text in texts]
            is_bad = np.array([number is None for number in parsed], bool)
            self.refuse(is_bad[codes], lambda row: f"the {column} {texts[codes[row]]!r} is not a number.")
            values = np.array(parsed, float)[codes]
        if "error" not in column:
            self.refuse(values < 0, lambda row: f"the {column} {values[row]:g} is negative.")
        return np.where(np.abs(values) < _ROUNDING, 0, values)


def _scores(rows: _Rows, selection: Selection) -> Scores:
    mixed_suites = _keep_chosen_rows(rows, selection)
    alg_of, algs = rows.names("method")
    task_of, tasks = rows.names("task")
    split_of, splits = rows.labels("split", _split)
    cell_of, pairs = pd.factorize(task_of * len(splits) + split_of)
    cells = [(tasks[pair // len(splits)], splits[pair % len(splits)]) for pair in pairs.tolist()]
    remedy = " Choose one suite with --suite." if mixed_suites else ""
    rows.refuse(
        pd.Index(alg_of * len(cells) + cell_of).duplicated(),
        lambda row: (
            f"{algs[alg_of[row]]} has a second row for {tasks[task_of[row]]}, split {splits[split_of[row]]}.{remedy}"
        ),
    )
    values = _values(rows, selection.part)

    facts = _facts(rows, task_of, tasks, values["error"])
    facts = {task: facts[task] for task in select_names("task", selection.tasks, sorted(tasks))}
    facts = {task: facts[task] for task in selection.fitting_tasks(facts)}
    names = select_names("algorithm", selection.algs, sorted(algs))
    excluded = selection.excluded(names)
    first_splits = set(sorted(splits, key=split_order)[: selection.n_splits])
    chosen_cells = [(task, split) for task, split in cells if task in facts and split in first_splits]

    scores = Scores.empty(set(names) - set(excluded), chosen_cells, facts)
    row_of = pd.Index(scores.names).get_indexer(algs)[alg_of]
    column_of = np.array([scores.column_of.get(cell, -1) for cell in cells], int)[cell_of]
    is_chosen = (row_of >= 0) & (column_of >= 0)
    places = row_of[is_chosen], column_of[is_chosen]
    for name, column in values.items():
        scores.results[name][places] = column[is_chosen]
    scores.excluded, scores.combined = excluded, set(filter(is_named_ensemble, algs))
    if (scores.results["error"] < 0).any() and "metric" not in rows:
        scores.warnings.append("Some errors are negative. Lower counts as better, so turn the sign of scores.")
    if mixed_suites:
        scores.warnings.append(f"The results mix the suites {some(mixed_suites)}. Choose one with --suite.")
    return scores.on_columns(np.bincount(column_of[is_chosen], minlength=len(scores.cells)) > 0)


def _keep_chosen_rows(rows: _Rows, selection: Selection) -> list[str]:
    """Drop repeated headers and other suites. Return the suites if several remain."""
    codes, is_header = rows.labels("split", lambda text: text.casefold() == "split")
    if any(is_header):  # files that were joined
        rows.keep(~np.array(is_header)[codes])
    suite_of, suites = rows.labels("suite")
    if selection.suite is not None:
        if selection.suite not in suites:
            raise unknown("suite", selection.suite, sorted(filter(None, suites)))
        rows.keep(suite_of == suites.index(selection.suite))
    if not len(rows):
        raise InputError("it has no rows.")
    return sorted(suites) if selection.suite is None and len(suites) > 1 else []


def _values(rows: _Rows, part: str) -> dict[str, np.ndarray]:
    """Return the fields of `RESULT` that a file tells, with a value for each row."""
    if part == "train" or (part == "val" and "val_error" not in rows):
        raise InputError(f"it has no errors on the part {part!r}.")
    test_errors, val_errors = rows.numbers("error"), rows.numbers("val_error")
    flag_of, flags = rows.labels("imputed", lambda text: text.lower() in ("true", "1", "1.0", "yes"))
    values = {
        "error": val_errors if part == "val" else test_errors,
        "val": val_errors,
        "seconds": rows.numbers("fit_s"),
        "failed": np.isnan(test_errors),
        "imputed": np.array(flags)[flag_of],
    }
    _refuse_false_negatives(rows, values["error"])
    return values


def _refuse_false_negatives(rows: _Rows, errors: np.ndarray) -> None:
    """A metric may be negative. A mark for a failure, or one of scikit-learn's negated scores, would rank backwards."""
    metric_of, metrics = rows.labels("metric")
    is_negated = np.array([metric.startswith("neg_") for metric in metrics])[metric_of]
    rows.refuse(is_negated & (errors < 0), "the error is a negative score. Lower must be better, so turn its sign.")
    negatives = np.unique(errors[errors < 0])
    if len(negatives) == 1 and negatives[0].is_integer() and "metric" not in rows:
        rows.refuse(
            errors < 0,
            f"the error {negatives[0]:g} is the only negative one. "
            "Leave the error of a failure empty, or name the metric in a column `metric`.",
        )


def _facts(rows: _Rows, task_of: np.ndarray, tasks: list[str], errors: np.ndarray) -> dict[str, TaskFacts]:
    first = np.empty(len(tasks), int)  # each task's first row
    first[task_of[::-1]] = np.arange(len(task_of))[::-1]
    kind_of, kinds = rows.labels("task_type", str.lower)
    metric_of, metrics = rows.labels("metric")
    usual = metric_of[first][task_of]
    is_named = np.array([bool(metric) for metric in metrics])
    rows.refuse(
        (metric_of != usual) & is_named[metric_of] & is_named[usual],
        lambda row: (
            f"{tasks[task_of[row]]} has the metric {metrics[metric_of[row]]}, but before {metrics[usual[row]]}."
        ),
    )
    n_rows, n_features, test_shares = (rows.numbers(column) for column in ("n_samples", "n_features", "test_share"))
    rows.refuse((test_shares == 0) | (test_shares >= 1), "the test_share must be between 0 and 1, such as 0.2.")
    facts = {}
    for task, row, last_place in zip(tasks, first, _last_places(errors, task_of).tolist(), strict=True):
        metric, share = metrics[metric_of[row]], test_shares[row]
        is_telling = metric != "log_loss" or "roc_auc" in metrics  # else binary tasks may have the log loss too
        facts[task] = TaskFacts(
            kind=kinds[kind_of[row]] or (_KINDS_BY_METRIC.get(metric, metric) if is_telling else "classification"),
            metric=_THEIR_METRICS.get(metric, metric) or "error",
            n_rows=_whole(n_rows[row]),
            n_features=_whole(n_features[row]),
            n_test=_whole(share * n_rows[row]),
            test_ratio=None if np.isnan(share) else float(share / (1 - share)),
            last_place=last_place,
        )
    return facts


def _last_places(errors: np.ndarray, task_of: np.ndarray) -> np.ndarray:
    """Return the value of the last digit that the file gives of each task's errors, or 0 if they were not rounded."""
    is_finite = np.isfinite(errors)
    sample = errors[is_finite][:: 1 + is_finite.sum() // _SAMPLE_SIZE]
    numbers = [Decimal(repr(error)).normalize().as_tuple() for error in sample.tolist()]
    n_decimals = max((-int(number.exponent) for number in numbers), default=0)
    n_significant = max((len(number.digits) for number in numbers), default=0)

    largest = np.zeros(task_of.max() + 1)
    np.maximum.at(largest, task_of, np.where(is_finite, np.abs(errors), 0))
    places = np.full(len(largest), 10.0**-n_decimals if n_decimals >= _FEWEST_DIGITS else 0.0)
    if n_significant >= _FEWEST_DIGITS:
        with np.errstate(divide="ignore"):
            places = np.maximum(places, 10.0 ** (np.floor(np.log10(largest)) + 1 - n_significant))
    return places


def _whole(number: float) -> int | None:
    return round(number) if np.isfinite(number) else None


def _read(path: Path) -> _Rows:
    table = DelimitedText.read(path, "method")
    numeric = {j for name, j in _positions(table.written_header).items() if name in _NUMBERS}
    if not table.sample:
        raise InputError("it has no rows.")
    width = max(map(len, [table.written_header, *table.sample])) + 1

    def lines() -> Any:
        return (line for line, _ in table.records(_REQUIRED))

    try:
        frame = table.read_csv(
            range(width),
            dtype={j: "category" for j in range(width) if j not in numeric},
            na_values={j: _NO_NUMBER if j in numeric else [""] for j in range(width)},
            low_memory=False,
        ).dropna(how="all")
        if frame.iloc[:, len(table.written_header) :].notna().any(axis=None):
            raise InputError("a row has more cells than the header.")
    except InputError:
        max(lines())  # the slow reader names the line
        raise
    return _Rows(
        frame,
        table.written_header,
        lambda row: f"line {next(itertools.islice(lines(), row, None))}",
        has_commas=table.separator != ",",
    )


def _positions(header: list[str]) -> dict[str, int]:
    folded = {name.strip().casefold() for name in header}
    if {"alg", "value", "n_models"} <= folded:
        raise InputError("this holds every stored value. `tab-bench export scores` writes a file that can be ranked.")
    for name in _REQUIRED:
        if name not in folded:
            raise InputError(f"the header row lacks the column {name!r}. It has: {some(header, 12)}.")
    return {name: header.index(find_column(name, header)) for name in (*_REQUIRED, *_OPTIONAL) if name in folded}


def _label(cell: Any) -> str:
    """Blanks around a cell are padding, unless our export has marked them as part of the name."""
    text = "" if pd.isna(cell) else str(cell).lstrip()
    unmarked = from_spreadsheet(text)
    return text.strip() if unmarked == text else unmarked


def _split(cell: str) -> int | str:
    match = re.fullmatch(r"(\d{1,18})([.,]0*)?", cell)
    return int(match[1]) if match else cell


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return np.nan if text in _NO_NUMBER else float(text)
    return None
