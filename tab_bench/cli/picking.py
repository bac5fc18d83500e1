"""The command `pick`."""

from __future__ import annotations

import shlex
import time
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tab_bench.cli.parser import Parser, Reply, number
from tab_bench.cli.status import describe_failures
from tab_bench.cli.tasks import add_file_options
from tab_bench.cli.using import add_decision_flags, decision_rule
from tab_bench.formatting.tables import printable

if TYPE_CHECKING:
    from tab_bench.picking.outcome import Pick


def add_commands(parser: Parser) -> None:
    command = parser.command(
        "pick",
        pick,
        "Find the best model for one table, say how good it is, and fit it for use.\n"
        "It imports the table, tries the installed models, tunes and combines the promising ones, and tests the\n"
        "winner on rows that played no part in the choice. Another call goes on from the jobs that this one stored.",
        "tab-bench pick churn.csv --target churned --out model.pkl\n"
        "tab-bench pick loans.csv --target default --group customer --metric average_precision --budget 20m",
    )
    add = command.add_argument
    add("--budget", metavar="TIME", help="for the whole command, such as 90s, 5m or 2h (default: 5m)")
    add("--out", type=Path, metavar="MODEL", help="fit the winner on all rows, and save it there")
    add("--metric", help="what to choose by (default: 1-auc_ovr, cross_entropy or nrmse)")
    command.add_names("--algs", "models to try besides the usual ones: built-in names, or NAME=module:Class")
    command.add_names("--without", "names and globs of the usual models to leave out")
    add("--workers", type=number, metavar="N", help="jobs at once (default: fill the cores); 0 runs in this process")
    add("--rerun", action="store_true", help="replace the results of --algs, as after an edit of their code")
    add_file_options(command)
    add("--source", default="custom", help="the first part of the task's name (default: custom)")
    add("--collection", metavar="NAME", help="add the task to this collection")
    add("--replace", action="store_true", help="let these rows take a stored task's name, and set the old task aside")
    add_decision_flags(command)


def pick(args: Namespace) -> Reply:
    start = time.monotonic()  # the imports count too

    from tab_bench.api.picking import run_pick

    options = {name: value for name, value in vars(args).items() if value is not None}
    found = run_pick(
        args.path, args.target, args.algs, options, store=args.store, out=args.out, fits=bool(args.out), start=start
    )
    lines = [str(found), "", *_next_steps(found, args), *describe_failures(found.failed, tracebacks=False)]
    return Reply(found.to_dict() | {"model": args.out and str(args.out)}, "\n".join(lines), 1 if found.failed else 0)


def _next_steps(found: Pick, args: Namespace) -> list[str]:
    store = ["--store", args.store] if args.store else []
    rule = [f"{args.parser.flag_of(name)}={value}" for name, value in vars(decision_rule(args)).items() if value]
    steps = {}
    if args.out:
        steps["To use it"] = ["predict", str(args.out), "new.csv", "--out", "predictions.csv"]
    else:
        steps["To fit it on all rows"] = [
            "fit",
            found.winner,
            "--task",
            found.task,
            "--out",
            "model.pkl",
            *rule,
            *store,
        ]
    if found.runner_up:
        steps["To see where it fails"] = [
            "report",
            "--tasks",
            found.task,
            "--pair",
            found.winner,
            found.runner_up,
            *store,
        ]
    return [printable(f"{aim}: tab-bench {shlex.join(words)}") for aim, words in steps.items()]
