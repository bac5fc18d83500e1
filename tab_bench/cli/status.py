"""The command `status`, and how failures are shown."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tab_bench.cli.parser import Parser, Reply, store_of
from tab_bench.errors import InputError, count
from tab_bench.formatting.tables import printable, text_table
from tab_bench.units import format_bytes, format_seconds, parse_seconds

if TYPE_CHECKING:
    from tab_bench.store.failures import Failure
    from tab_bench.store.status import AlgStatus

_MAX_CAUSES_SHOWN = 10
_MAX_JOBS_SHOWN = 40
_TOTALS = ("done", "unfinished", "stale", "half_written")


def add_commands(parser: Parser) -> None:
    command = parser.command(
        "status",
        status,
        "Show what is done, what runs where, and what failed and why.",
        "tab-bench status --algs 'lgbm*' --tracebacks\ntab-bench status --watch",
    )
    command.add_tasks()
    command.add_algs()
    command.add_argument("--tracebacks", action="store_true", help="show the traceback and log of each cause")
    command.add_argument("--watch", nargs="?", const="2s", metavar="TIME", help="refresh until Ctrl-C (every 2s)")


def status(args: Namespace) -> Reply:
    from tab_bench.store.status import store_status

    if args.watch and args.json:
        raise InputError("--json prints one value, so it does not go with --watch.")
    again = max(0.1, parse_seconds(args.watch)) if args.watch else 0
    algs = store_status(store_of(args).require(), args.tasks, args.algs)
    failed = [failure for alg in algs for failure in alg.failed]
    running = sorted((job for alg in algs for job in alg.running), key=lambda job: -job["seconds"])
    totals = {name: sum(getattr(alg, name) for alg in algs) for name in _TOTALS}
    value = {
        **totals,
        "running": running,
        "failed": [failure.to_dict() for failure in failed],
        "algs": [alg.to_dict() for alg in algs],
    }
    lines = [time.strftime("\n%H:%M:%S")] if again else []
    lines.append(_table_of_algs(algs) if algs else "Nothing has run yet. Start with `tab-bench run`.")
    if totals["unfinished"]:
        jobs = count(totals["unfinished"], "job")
        lines.append(f"\nA run is unfinished, with {jobs} to go. If it has stopped, start it again.")
    outside = describe_inapplicable({alg.name: alg.not_applicable for alg in algs})
    lines += ["", *outside] if outside else []
    lines += _describe_running(running)
    lines += describe_failures(failed, args.tracebacks)
    return Reply(value, "\n".join(lines), again=again)


def describe_failures(failures: Sequence[Failure], tracebacks: bool) -> list[str]:
    """Return a paragraph for each cause."""
    from tab_bench.store.failures import by_cause

    groups = by_cause(failures)
    shown = groups if tracebacks else groups[:_MAX_CAUSES_SHOWN]
    lines = [line for group in shown for line in _describe_cause(group, tracebacks)]
    if groups and not tracebacks:
        lines += ["", f"`tab-bench status --tracebacks` shows {count(len(groups), 'cause')} in full."]
    return [printable(line) for line in lines]


def describe_inapplicable(by_alg: Mapping[str, Mapping[str, str]]) -> list[str]:
    from tab_bench.store.domains import describe_not_applicable

    return [printable(line) for line in describe_not_applicable(by_alg)]


def _table_of_algs(algs: Sequence[AlgStatus]) -> str:
    rows = [["Algorithm", "Tasks", "Done", "Unfinished", "Running", "Failed", "Stale", "Half-written"]]
    for alg in algs:
        counts = alg.n_tasks, alg.done, alg.unfinished, len(alg.running), len(alg.failed), alg.stale, alg.half_written
        rows.append([alg.name, *(f"{n:,}" for n in counts)])
    return text_table(rows)


def _describe_running(jobs: Sequence[Mapping[str, Any]]) -> list[str]:
    if not jobs:
        return []
    rows = [["Running", "Task", "Where", "Runner", "Split", "For"]]
    for job in jobs[:_MAX_JOBS_SHOWN]:
        where = job["host"] or "waits for a node"
        if job["gpu"]:
            where += f", GPU {job['gpu']}"
        rows.append([job["alg"], job["task"], where, job["runner"], str(job["split"]), format_seconds(job["seconds"])])
    lines = ["", text_table(rows, n_left=4)]
    if len(jobs) > _MAX_JOBS_SHOWN:
        lines.append(f"and {len(jobs) - _MAX_JOBS_SHOWN:,} more; --json lists all")
    return lines


def _describe_cause(failures: Sequence[Failure], tracebacks: bool) -> list[str]:
    first = failures[0]
    series, cause = first.key.series, first.cause
    what = f"failed ({cause.kind})" if first.was_tried else "was not tried"
    where = f"{series.task}, split {first.key.split}"
    if len(failures) > 1:
        where += f", and {len(failures) - 1:,} more"
    lines = ["", f"{series.alg} {what} on {where}:", f"  {cause.message}"]
    facts = []
    if cause.seconds:
        facts.append(f"after {format_seconds(cause.seconds)}")
    if cause.host:
        facts.append(f"on {cause.host}")
    if cause.peak_bytes:
        facts.append(f"with a peak of {format_bytes(cause.peak_bytes)}")
    if first.attempts > 1:
        facts.append(f"in attempt {first.attempts}")
    if facts:
        lines.append(f"  ({', '.join(facts)})")
    if tracebacks and not cause.paused:
        lines += [f"  | {line}" for line in (*cause.log.splitlines(), *cause.traceback.splitlines())]
    return lines
