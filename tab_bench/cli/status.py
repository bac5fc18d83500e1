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

_MAX_CAUSES_SHOWN = 10
_MAX_JOBS_SHOWN = 40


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
    value: dict[str, Any] = {
        **{name: sum(getattr(alg, name) for alg in algs) for name in ("done", "unfinished", "stale", "half_written")},
        "running": running,
        "failed": [failure.to_dict() for failure in failed],
        "algs": [alg.to_dict() for alg in algs],
    }
    rows = [["Algorithm", "Tasks", "Done", "Unfinished", "Running", "Failed", "Stale", "Half-written"]]
    for alg in algs:
        counts = alg.n_tasks, alg.done, alg.unfinished, len(alg.running), len(alg.failed), alg.stale, alg.half_written
        rows.append([alg.name, *(f"{n:,}" for n in counts)])
    lines = [time.strftime("\n%H:%M:%S")] if again else []
    lines.append(text_table(rows) if algs else "Nothing has run yet. Start with `tab-bench run`.")
    if n_unfinished := value["unfinished"]:
        lines.append(
            f"\nA run is unfinished, with {count(n_unfinished, 'job')} to go. If it has stopped, start it again."
        )
    lines += [*_describe_running(running), *describe_failures(failed, args.tracebacks)]
    return Reply(value, "\n".join(lines), again=again)


def _describe_running(jobs: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [["Running", "Task", "Where", "Runner", "Split", "For"]]
    for job in jobs[:_MAX_JOBS_SHOWN]:
        where = (job["host"] or "waits for a node") + (f", GPU {job['gpu']}" if job["gpu"] else "")
        rows.append([job["alg"], job["task"], where, job["runner"], str(job["split"]), format_seconds(job["seconds"])])
    more = [f"and {len(jobs) - _MAX_JOBS_SHOWN:,} more; --json lists all"] if jobs[_MAX_JOBS_SHOWN:] else []
    return ["", text_table(rows, n_left=4), *more] if jobs else []


def describe_failures(failures: Sequence[Failure], tracebacks: bool) -> list[str]:
    if not failures:
        return []
    from tab_bench.store.failures import by_cause

    groups, lines = by_cause(failures), []
    for first, *others in groups[: None if tracebacks else _MAX_CAUSES_SHOWN]:
        series, cause = first.key.series, first.cause
        what = f"failed ({cause.kind})" if first.was_tried else "was not tried"
        where = f"{series.task}, split {first.key.split}{f', and {len(others):,} more' if others else ''}"
        facts = [f"after {format_seconds(cause.seconds)}"] if cause.seconds else []
        facts += [f"on {cause.host}"] if cause.host else []
        facts += [f"with a peak of {format_bytes(cause.peak_bytes)}"] if cause.peak_bytes else []
        facts += [f"in attempt {first.attempts}"] if first.attempts > 1 else []
        lines += ["", f"{series.alg} {what} on {where}:", f"  {cause.message}"]
        lines += [f"  ({', '.join(facts)})"] if facts else []
        if tracebacks and not cause.paused:
            lines += [f"  | {line}" for line in (*cause.log.splitlines(), *cause.traceback.splitlines())]
    if not tracebacks:
        lines += ["", f"`tab-bench status --tracebacks` shows {count(len(groups), 'cause')} in full."]
    return [printable(line) for line in lines]
