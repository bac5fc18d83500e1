"""The programs `abx-task`, `abx-distance`, `abx-score` and `abx-analyze`, with ABXpy's arguments."""

from argparse import Namespace
from pathlib import Path

from tab_bench.cli.main import run_program
from tab_bench.cli.parser import Parser, Reply, at_least
from tab_bench.errors import InputError
from tab_bench.formatting.tables import printable

_TASK_HELP = "the file that abx-task wrote"


def task_parser() -> Parser:
    parser = Parser.program(
        "abx-task",
        _task,
        "List the ABX triplets of an item file, and the pairs that they need.",
        "abx-task data.item data.abx -o phone -a talker -b context",
    )
    add = parser.add_argument
    add("item", type=Path, metavar="ITEM", help="the item file")
    out_help = "the task file to write (default: ITEM with the ending .abx)"
    add("output", type=Path, nargs="?", metavar="OUT", help=out_help)
    add("-o", "--on", required=True, metavar="COL", help="the label that A and X share, and B does not")
    for flags, metavar, text in (
        (("-a", "--across"), "COL", "labels that A and B share, and X does not"),
        (("-b", "--by"), "COL", "labels that all three share"),
        (("-f", "--filters"), "CODE", "Python code or a .py file, such as \"[s == 'fast' for s in speed_X]\""),
        (("-r", "--regressors"), "NAME", "labels that split the cells, such as speed_X, or code that computes one"),
    ):
        add(*flags, nargs="+", action="extend", metavar=metavar, help=text)
    add("-t", "--threshold", type=at_least(1), metavar="N", help="keep N random triplets of each cell")
    add("--seed", type=at_least(0), metavar="N", help="chooses the triplets for --threshold (default: 0)")
    layout_help = "of the task file: flat (default) as ABXpy 0.4 writes it, or per-block, which ABXpy 0.4 cannot read"
    add("--layout", choices=("flat", "per-block"), default="flat", help=layout_help)
    add("--tempdir", type=Path, metavar="DIR", help="for temporary files (default: OUT's folder)")
    add("--stats-only", action="store_true", help="count the triplets, and write nothing")
    add("-v", "--verbose", action="store_true", help="also print the counts")
    return parser


def distance_parser() -> Parser:
    parser = Parser.program(
        "abx-distance",
        _distance,
        "Compute the distance of each pair in a task file.",
        "abx-distance data.features data.abx data.distance -n 1",
    )
    add = parser.add_argument
    add("features", type=Path, metavar="FEATURES", help="an h5features file, a folder, or units")
    add("task", type=Path, metavar="TASK", help=_TASK_HELP)
    add("output", type=Path, metavar="OUT", help="the distance file to write")
    add("-n", "--normalization", type=int, choices=(0, 1), help="1 divides DTW's cost by its path's length")
    distance_help = "cosine (default), euclidean, dtw_kl, levenshtein or path/module.function"
    add("-d", "--distance", metavar="NAME", help=distance_help)
    add("-g", "--group", help="the group in the features file (default: features, or the only one)")
    add("-j", "--njobs", type=at_least(1), default=1, metavar="N", help="cores to use (default: 1)")
    add("--frequency", metavar="HZ", help="frames a second, for features without times")
    return parser


def score_parser() -> Parser:
    parser = Parser.program(
        "abx-score", _score, "Score each triplet of a task file.", "abx-score data.abx data.distance data.score"
    )
    parser.add_argument("task", type=Path, metavar="TASK", help=_TASK_HELP)
    parser.add_argument("distance", type=Path, metavar="DISTANCE", help="the file that abx-distance wrote")
    out_help = "the score file to write (default: DISTANCE with the ending .score)"
    parser.add_argument("output", type=Path, nargs="?", metavar="OUT", help=out_help)
    return parser


def analyze_parser() -> Parser:
    parser = Parser.program(
        "abx-analyze",
        _analyze,
        "Write the accuracy of each cell, as tab-separated text.",
        "abx-analyze data.score data.abx data.csv",
    )
    parser.add_argument("score", type=Path, metavar="SCORE", help="the file that abx-score wrote")
    parser.add_argument("task", type=Path, metavar="TASK", help=_TASK_HELP)
    parser.add_argument("output", type=Path, metavar="OUT", help="the table to write")
    return parser


def task_main() -> int:
    return run_program(task_parser())


def distance_main() -> int:
    return run_program(distance_parser())


def score_main() -> int:
    return run_program(score_parser())


def analyze_main() -> int:
    return run_program(analyze_parser())


def _task(args: Namespace) -> Reply:
    from tab_bench.abx.abxpy import Task

    if args.stats_only and args.threshold:
        raise InputError("--stats-only counts all triplets, and does not go with a threshold.")
    options = {name: getattr(args, name) for name in ("on", "across", "by", "filters", "regressors", "verbose")}
    task = Task(args.item, **options)
    if args.stats_only:
        return Reply(task.stats, "\n".join(map(printable, str(task).split("\n"))))
    options = {"threshold": args.threshold, "tmpdir": args.tempdir, "seed": args.seed, "layout": args.layout}
    return _wrote(task.generate_triplets(args.output, **options, overwrite=True))


def _distance(args: Namespace) -> Reply:
    from tab_bench.abx.abxpy import compute_distances

    options = {"normalized": args.normalization, "n_cpu": args.njobs, "frequency": args.frequency}
    return _wrote(compute_distances(args.features, args.group, args.task, args.output, args.distance, **options))


def _score(args: Namespace) -> Reply:
    from tab_bench.abx.abxpy import score

    return _wrote(score(args.task, args.distance, args.output, overwrite=True))


def _analyze(args: Namespace) -> Reply:
    from tab_bench.abx.abxpy import analyze

    return _wrote(analyze(args.task, args.score, args.output))


def _wrote(path: Path) -> Reply:
    return Reply({"out": str(path)}, printable(f"Wrote {path}."))
