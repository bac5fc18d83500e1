"""The commands `abx score`, `abx compare` and `abx pack`."""

from __future__ import annotations

import itertools
import math
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.cli.parser import Parser, Reply, at_least, fraction
from tab_bench.errors import InputError, count
from tab_bench.formatting.tables import json_ready, printable, text_table

if TYPE_CHECKING:
    from tab_bench.abx import Result

_OPTIONS_OF_EACH = ("frequency", "times", "group", "distance", "pooling")
_FEATURES_HELP = "a folder of .npy, .npz or .pt files, an h5features file, or a text or JSONL file of units"


def add_commands(parser: Parser) -> None:
    example = "tab-bench abx score triphones.item layer6/ --frequency 50 --speaker across --context within"
    group = parser.group("abx", "Score features with the ABX discrimination test.", example)
    score = group.command(
        "score",
        score_features,
        "Print the ABX error rate of features, its interval, and the most confused pairs.\n"
        "It is the share of triplets whose X is closer to B than to A, though only A has X's label.",
        f"{example}\n"
        "tab-bench abx score digits.item mfcc/ --frequency 100 --on digit --across speaker --cells cells.csv",
        uses_store=False,
    )
    compare = group.command(
        "compare",
        compare_features,
        "Tell whether two sets of features differ on one task, by resampling the same speakers for both.",
        "tab-bench abx compare digits.item mfcc/ logmel/ --frequency 100 --on digit --across speaker",
        uses_store=False,
    )
    for command in (score, compare):
        command.add_argument("item", type=Path, metavar="ITEM", help="an .item, CSV or JSONL file, also as .gz")
    score.add_argument("features", type=Path, metavar="FEATURES", help=_FEATURES_HELP)
    compare.add_argument("first", type=Path, metavar="FIRST", help=_FEATURES_HELP)
    compare.add_argument("second", type=Path, metavar="SECOND", help="other features")
    for command, n_values in ((score, 1), (compare, "+")):
        add_task_options(command)
        command.add_argument(
            "--seed",
            type=at_least(0),
            default=0,
            metavar="N",
            help="chooses the items for --max-size-group and --max-x-across (default: 0)",
        )
        command.add_names("--constraint", "numpy code that a triplet must meet, such as 'accent_a != accent_x'", "CODE")
        _add_feature_options(command, n_values)
        command.add_argument(
            "--resample", metavar="COL", help="the by or across column of the interval (default: speaker)"
        )
        command.add_argument(
            "--confidence", type=fraction, default=0.95, metavar="P", help="the level of the interval (default: 0.95)"
        )
    score.add_argument("--no-interval", action="store_true", help="print no interval, and no warning about it")
    score.add_argument("--top", type=at_least(0), default=5, metavar="N", help="confused pairs to print (default: 5)")
    score.add_argument("--cells", type=Path, metavar="OUT.csv", help="write the error and size of each cell")
    score.add_argument("--confusions", type=Path, metavar="OUT.csv", help="write all pairs, the most confused first")
    score.add_argument("--heat-map", type=Path, metavar="OUT.png", help="draw the pairs' errors, as PNG, PDF or SVG")

    pack = group.command(
        "pack",
        pack_features,
        "Write features as one h5features file, which ABXpy reads too.",
        "tab-bench abx pack mfcc/ mfcc.features --frequency 100",
        uses_store=False,
    )
    pack.add_argument("features", type=Path, metavar="FEATURES", help=_FEATURES_HELP)
    pack.add_argument("out", type=Path, metavar="OUT", help="the file to write")
    pack.add_argument("--frequency", metavar="HZ", help="frames a second; without it, the stored times are kept")
    pack.add_argument("--times", type=Path, metavar="DIR", help="a folder with each file's frame times")
    pack.add_argument("--group", default="features", help="the HDF5 group to write (default: features)")


def add_task_options(command: Parser) -> None:
    command.add_argument("--on", metavar="COL", help="the label that A and X share, and B does not")
    command.add_names("--by", "labels that all three share", "COL")
    command.add_names("--across", "labels that A and B share, and X does not", "COL")
    command.add_argument(
        "--speaker",
        choices=("within", "across"),
        help="a ZeroSpeech condition, in place of --on: whether X has the speaker of A and B (default: within)",
    )
    command.add_argument(
        "--context",
        choices=("within", "any"),
        help="a ZeroSpeech condition: whether all three have the same phones around them (default: within)",
    )
    command.add_names("--levels", "columns to average out in turn; a,b takes two at once (default: none)", "COL")
    command.add_argument(
        "--weighted", action="store_true", help="weigh each cell (a pair of labels under one condition) by its triplets"
    )
    command.add_argument("--max-size-group", type=int, metavar="N", help="use at most N items of each A, B and X")
    command.add_argument("--max-x-across", type=int, metavar="N", help="use at most N across values for X")
    command.add_names("--all-different", "labels in which A, B and X must all differ", "COL")


def _add_feature_options(command: Parser, n_values: int | str) -> None:
    each = " (one, or one for each)" if n_values != 1 else ""
    options = {
        "--frequency": ("HZ", "frames a second; without it, stored times choose an item's frames"),
        "--times": ("DIR", "a folder with each file's frame times"),
        "--group": ("NAME", "the group in an h5features file"),
        "--distance": (
            "NAME",
            "between two frames: angular (default), euclidean, kl_symmetric, identical or levenshtein",
        ),
        "--pooling": ("NAME", "mean or hamming: one vector for each item, in place of DTW; or none"),
    }
    for flag, (metavar, text) in options.items():
        command.add_argument(
            flag, nargs=n_values, action="extend" if each else "store", metavar=metavar, help=text + each
        )
    command.add_argument(
        "--drop-last-frame",
        action="store_true",
        help="leave out each item's last frame, as Libri-light and ZeroSpeech 2021 do",
    )
    command.add_argument("--threads", type=at_least(1), metavar="N", help="threads to use (default: all cores)")
    command.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    command.add_argument(
        "--max-memory", metavar="SIZE", help="the memory for frames; the rest wait on the disk (default: 640MiB)"
    )


def task_options(args: Namespace) -> dict[str, Any]:
    roles = ("on", "by", "across", "speaker", "context")
    return {
        name: getattr(args, name)
        for name in (*roles, "levels", "weighted", "max_size_group", "max_x_across", "all_different")
    }


def _scored(args: Namespace, features: list[Path]) -> list[Result]:
    from tab_bench.abx.result import resampled_column
    from tab_bench.abx.scoring import score
    from tab_bench.abx.task import task_from_options

    task = task_from_options(args.item, **task_options(args), seed=args.seed, constraints=args.constraint or ())
    args.resample = resampled_column(
        task.settings(), args.resample and task.items.name_of(args.resample), len(features) > 1
    )
    own = {name: getattr(args, name) for name in _OPTIONS_OF_EACH if getattr(args, name)}
    if odd := [name for name, values in own.items() if len(values) > 2]:
        raise InputError(f"--{odd[0]} takes one value for both sets of features, or two.")
    if "pooling" in own:
        own["pooling"] = [None if value == "none" else value for value in own["pooling"]]
    shared = {name: getattr(args, name) for name in ("drop_last_frame", "threads", "device", "max_memory")}
    return [
        score(task, path, **{name: values[i % len(values)] for name, values in own.items()}, **shared)
        for i, path in enumerate(features)
    ]


def score_features(args: Namespace) -> Reply:
    from tab_bench.abx.outputs import check_outputs, image_format

    check_outputs([args.cells, args.confusions, args.heat_map], [args.item, args.features])
    if args.heat_map:
        image_format(args.heat_map)
    (result,) = _scored(args, [args.features])
    lines, interval = [f"ABX error rate: {result.error_rate:.4%}"], None
    if args.resample and not args.no_interval:
        low, high = result.interval(args.resample, args.confidence)
        interval = json_ready({"low": low, "high": high, "confidence": args.confidence, "resampled": args.resample})
        if not math.isnan(low):
            lines.append(f"{100 * args.confidence:g}% interval: {low:.4%} to {high:.4%}, by resampling {args.resample}")
    lines += [
        _conditions(result.settings, args.constraint),
        f"{count(result.n_cells, 'cell')}, {count(result.n_triplets, 'triplet')}",
    ]
    lines = list(map(printable, lines))
    if confused := result.most_confused(args.top):
        rows = [[str(first), str(second), f"{error:.2%}", f"{n:,}"] for first, second, error, n in confused]
        lines += ["", text_table([["Most confused", "with", "Error", "Triplets"], *rows], n_left=2)]
    for path, write in (
        (args.cells, result.write_cells),
        (args.confusions, result.write_confusions),
        (args.heat_map, result.plot_confusions),
    ):
        if path:
            write(path)
    value: dict[str, Any] = {
        "error_rate": result.error_rate,
        "n_cells": result.n_cells,
        "n_triplets": result.n_triplets,
    }
    value |= {"interval": interval, "confusions": [pair._asdict() for pair in confused]}
    value["settings"] = result.settings | {"constraints": args.constraint or []}
    return Reply(value, "\n".join(lines))


def compare_features(args: Namespace) -> Reply:
    from dataclasses import asdict

    from tab_bench.abx.result import compare

    first, second = _scored(args, [args.first, args.second])
    comparison = compare(first, second, args.resample, args.confidence)
    value = {
        **json_ready(asdict(comparison)),
        "n_cells": first.n_cells,
        "n_triplets": first.n_triplets,
        "seed": args.seed,
        "settings": [first.settings, second.settings],
    }
    names = [str(args.first), str(args.second)]
    for i, option in itertools.product((0, 1), _OPTIONS_OF_EACH):
        if len(set(values := getattr(args, option) or ())) == 2:
            names[i] += f" --{option} {values[i]}"
    conditions = dict.fromkeys(_conditions(result.settings, args.constraint) for result in (first, second))
    return Reply(value, "\n".join(map(printable, [*comparison.lines(*names), *conditions])))


def pack_features(args: Namespace) -> Reply:
    from tab_bench.abx.features.sources import pack

    packed = pack(args.features, args.out, frequency=args.frequency, times=args.times, group=args.group)
    frames = f"{count(packed.n_frames, 'frame')} of {count(packed.dim, 'dimension')}"
    text = f"Wrote {count(packed.n_files, 'file')} with {frames} to {args.out}."
    return Reply({"out": str(args.out), **packed._asdict()}, printable(text))


def roles_text(settings: dict[str, Any]) -> str:
    others = (f"{role} {', '.join(settings[role])}" for role in ("by", "across") if settings[role])
    return "; ".join([f"On {settings['on']}", *others])


def _conditions(settings: dict[str, Any], constraints: list[str] | None) -> str:
    parts = [roles_text(settings)]
    parts.append(
        f"{settings['distance']} distance" + (f" after {settings['pooling']} pooling" if settings["pooling"] else "")
    )
    parts += [f"where {code}" for code in constraints or ()]
    parts += [f"all different in {name}" for name in settings["all_different"]]
    parts += [
        text for key, text in (("drop_last_frame", "last frames dropped"), ("weighted", "weighted")) if settings[key]
    ]
    if settings["max_size_group"] or settings["max_x_across"]:
        parts.append(f"subsampled with seed {settings['seed']}")
    return "; ".join(parts)
