"""The commands `run`, `status` and `demo`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tab_bench.cli.parser import Parser, Reply, at_least, store_of
from tab_bench.errors import count
from tab_bench.tables import printable, text_table

if TYPE_CHECKING:
    from tab_bench.run.failures import Failure

_MAX_CAUSES_SHOWN = 10
_DEMO_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_DEMO_MODELS = ("constant", "linear", "knn", "rf", "extra-trees")


def add_commands(parser: Parser) -> None:
    command = parser.command(
        "run",
        run,
        "Run the jobs that have no result yet.\n"
        "A job is one algorithm on one split of one task. Flags override the spec.",
        "tab-bench run --algs rf lgbm mine=my_models:Net --splits 5\ntab-bench run bench.yaml --workers 4",
    )
    command.add_argument("spec", nargs="?", type=Path, metavar="SPEC", help="a YAML file that describes the benchmark")
    command.add_tasks()
    command.add_names(
        "--algs",
        "names and globs from the spec, or NAME=module:Class. Without a spec, built-in models: constant, linear, knn, "
        "rf, extra-trees, hist-gbt, lgbm, xgb, catboost, lgbm-d, xgb-d, catboost-d (default: all)",
    )
    command.add_argument("--splits", type=at_least(1), metavar="N", help="train-test splits of each task (default: 10)")
    command.add_argument(
        "--folds", type=at_least(1), metavar="K", help="validation folds; 1, the default, is a holdout"
    )
    command.add_argument("--refit", type=at_least(0), metavar="N", help="also fit N models on all non-test rows")
    command.add_argument("--split-type", metavar="TYPE", help="random-split (default) or default-split")
    command.add_argument("--val-metric", metavar="METRIC", help="for early stopping (default: class_error or rmse)")
    command.add_argument("--predictions", choices=("npz", "msgpack", "none"), help="how to keep them (default: npz)")
    command.add_argument("--threads", type=at_least(1), metavar="N", help="for each job (default: 1)")
    command.add_argument("--time-limit", metavar="TIME", help="for each job, such as 90s, 30m or 2h")
    command.add_argument("--memory-limit", metavar="SIZE", help="for each job, such as 500MB or 8GB")
    command.add_argument("--dry-run", action="store_true", help="check everything and count the jobs, but run none")
    command.add_argument("--retry", action="store_true", help="try failed jobs again, though nothing has changed")
    command.add_argument("--rerun", action="store_true", help="run finished jobs again, and replace stale results")
    status_command = parser.command(
        "status", status, "Show what is done and what failed, and why.", "tab-bench status --algs 'lgbm*'"
    )
    status_command.add_tasks()
    status_command.add_algs()
    status_command.add_argument("--tracebacks", action="store_true", help="show the traceback and log of each cause")
    demo_command = parser.command(
        "demo", demo, "Run a whole benchmark on scikit-learn's bundled data, offline.", "tab-bench demo --store demo"
    )
    for each in (command, demo_command):
        each.add_argument(
            "--workers",
            type=at_least(0),
            metavar="N",
            help="jobs at once (default: fill the cores); 0 runs in this process",
        )


def run(args: Namespace) -> Reply:
    from tab_bench.spec import Spec

    protocol = {"n_tt_splits": args.splits, "n_cv": args.folds, "n_refit": args.refit, "split_type": args.split_type}
    if args.predictions:
        protocol |= {
            "save_y_pred": args.predictions != "none",
            "y_pred_format": args.predictions.replace("none", "npz"),
        }
    limits = {"time": args.time_limit, "memory": args.memory_limit, "threads": args.threads}
    spec = Spec.read(args.spec) if args.spec else Spec()
    spec = spec.with_flags(
        tasks=args.tasks, algs=args.algs, val_metric=args.val_metric, protocol=protocol, limits=limits
    )
    paths = store_of(args).require()
    manager = spec.plan(paths, rerun=args.rerun, retry=args.retry)
    if args.dry_run:
        found = manager.found()
        text = f"{count(manager.n_pending, 'job')} to run, {found.skipped:,} already done, "
        text += f"{len(found.failed):,} failed before."
        return Reply({**found.to_dict(), "pending": manager.n_pending}, text)
    n_failed_before = len(manager.found().failed)
    report = manager.run_jobs(workers=args.workers)
    lines = [f"{count(report.done, 'job')} done now, {report.skipped:,} already done, {len(report.failed):,} failed."]
    lines += _causes(report.failed, tracebacks=False)
    if n_failed_before:
        lines.append(
            f"{count(n_failed_before, 'job')} had failed before, and nothing has changed. Use --retry to try again."
        )
    return Reply(report.to_dict(), "\n".join(lines), 1 if report.failed else 0)


def status(args: Namespace) -> Reply:
    from tab_bench.run.status import store_status

    paths = store_of(args).require()
    algs = store_status(paths, args.tasks, args.algs)
    failed = [failure for alg in algs for failure in alg.failed]
    value = {
        **{name: sum(getattr(alg, name) for alg in algs) for name in ("done", "stale", "unfinished")},
        "failed": [failure.to_dict() for failure in failed],
        "algs": [alg.to_dict() for alg in algs],
    }
    rows = [[a.name, *(f"{n:,}" for n in (a.n_tasks, a.done, len(a.failed), a.stale, a.unfinished))] for a in algs]
    table = text_table([["Algorithm", "Tasks", "Done", "Failed", "Stale", "Half-written"], *rows])
    lines = [table if algs else "Nothing has run yet. Start with `tab-bench run`.", *_causes(failed, args.tracebacks)]
    return Reply(value, "\n".join(lines))


def demo(args: Namespace) -> Reply:
    from sklearn import datasets

    from tab_bench.api import benchmark

    tasks = {f"demo/{name}": getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True) for name in _DEMO_SETS}
    board = benchmark(_DEMO_MODELS, tasks, n_splits=3, baseline="rf", store=store_of(args), workers=args.workers)
    return Reply(board.to_dict(), str(board), 1 if board.incomplete else 0)


def _causes(failures: Sequence[Failure], tracebacks: bool) -> list[str]:
    """Describe the failures, with those of one algorithm and message together."""
    groups: dict[tuple[str, str, str], list[Failure]] = {}
    for failure in failures:
        groups.setdefault((failure.key.series.alg, failure.cause.kind, failure.cause.message), []).append(failure)
    lines = []
    for (alg, kind, message), (first, *others) in list(groups.items())[: None if tracebacks else _MAX_CAUSES_SHOWN]:
        where = f"{first.key.series.task}, split {first.key.split}{f', and {len(others):,} more' if others else ''}"
        lines += ["", f"{alg} failed ({kind}) on {where}:", f"  {message}"]
        if tracebacks:
            lines += [f"  | {line}" for line in (first.cause.log + first.cause.traceback).splitlines()]
    if groups and not tracebacks:
        lines += [
            "",
            f"`tab-bench status --tracebacks` shows {count(len(groups), 'cause')} in full.",
        ]
    return [printable(line) for line in lines]
