"""The program `tab-bench`."""

from collections.abc import Sequence

from tab_bench import __version__
from tab_bench.cli import abx, algs, imports, race, rankings, results, run, status, tasks
from tab_bench.cli.parser import Parser
from tab_bench.cli.program import run_program


def build_parser() -> Parser:
    parser = Parser(
        prog="tab-bench",
        description="Benchmark machine-learning methods on tables: which is better, and how sure are we?",
        epilog="example:\n  tab-bench import file churn.csv --target churned\n"
        "  tab-bench run --algs linear rf lgbm --splits 5\n  tab-bench leaderboard\n\n"
        "exit codes: 0 all is well; 1 jobs failed or verify found problems; 2 bad input; 130 interrupted",
    )
    parser.add_argument("--version", action="version", version=f"tab-bench {__version__}")
    for module in (imports, tasks, run, race, status, rankings, results, algs, abx):
        module.add_commands(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return run_program(build_parser(), argv)
