"""The commands that put a model to use: `fit` and `predict`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from tab_bench.cli.parser import Parser, given, number

if TYPE_CHECKING:
    from tab_bench.using.thresholds import DecisionRule


def add_decision_flags(command: Parser) -> None:
    add = command.add_argument_group(
        "the threshold between two classes (default: the more probable class)"
    ).add_argument
    add("--cost-fp", type=number, metavar="COST", help="of a false positive (default with --cost-fn: 1)")
    add("--cost-fn", type=number, metavar="COST", help="of a false negative (default with --cost-fp: 1)")
    add("--precision", type=number, metavar="SHARE", help="the least share of right positive predictions, such as 0.9")


def decision_rule(args: Namespace) -> "DecisionRule":
    from tab_bench.using.thresholds import DecisionRule

    return DecisionRule(**given(args, DecisionRule))
