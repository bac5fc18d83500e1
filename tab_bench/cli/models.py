"""The command `models`."""

from argparse import Namespace

from tab_bench.cli.parser import Parser, Reply
from tab_bench.formatting.tables import printable, text_table


def add_commands(parser: Parser) -> None:
    summary = "List the models that can be named, with their limits, licences and how to install them."
    parser.command("models", models, summary, "tab-bench models", uses_store=False)


def models(args: Namespace) -> Reply:
    from tab_models import catalogue

    infos = catalogue.models()
    rows = [["Model", "Installed", "Install with", "At most", "Licence of its weights"]]
    for info in infos:
        limits = ", ".join(f"{most:,} {name.removeprefix('max_')}" for name, most in info.applies.items() if most)
        rows.append([info.name, "yes" if info.installed else "no", info.install, limits or "-", info.licence or "-"])
    notes = [printable(f"{info.name}: {info.note}") for info in infos if info.note]
    lines = [text_table(rows, n_left=5), "", 'A command with "." is for your clone of tab_bench.', *notes]
    return Reply([vars(info) for info in infos], "\n".join(lines))
