"""The commands under `algs`."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from tab_bench.cli.parser import Parser, Reply, store_of
from tab_bench.errors import InputError, count, unknown
from tab_bench.formatting.tables import number_ranges, printable, text_table

if TYPE_CHECKING:
    from tab_bench.data.paths import Paths


def add_commands(parser: Parser) -> None:
    group = parser.group("algs", "Manage algorithms with their results.", "tab-bench algs rename mine mine-v1")
    command = group.command("list", list_, "List the algorithms.", "tab-bench algs list --tag baseline")
    command.add_algs()
    command.add_names("--tag", "only those with one of these tags", "TAG")

    command = group.command("show", show, "Show an algorithm's parameters and results.", "tab-bench algs show lgbm")
    command.add_argument("alg", metavar="ALG", help="its name, as `algs list` shows it")

    example = "tab-bench algs tag 'lgbm*' paper trees\ntab-bench algs tag rf --remove paper"
    command = group.command("tag", tag, "Add or remove tags, by which leaderboards can choose.", example)
    command.add_argument("alg", metavar="ALG", help="a name or glob")
    command.add_argument("tags", nargs="*", metavar="TAG", help="tags to add")
    command.add_names("--remove", "tags to remove", "TAG")
    command.add_argument("--replace", action="store_true", help="remove all tags that are not given")

    example = "tab-bench algs rename mine mine-v1"
    command = group.command("rename", rename, "Rename an algorithm with its results.", example)
    command.add_argument("old", metavar="OLD", help="its name now")
    command.add_argument("new", metavar="NEW", help="a name that the store does not have yet")

    command = group.command(
        "copy",
        copy,
        "Copy algorithms with their results into another store.\n"
        "Tasks that it lacks come along. Other data under a task's name is refused.",
        "tab-bench algs copy 'lgbm*' rf --store mine --to ours",
    )
    command.add_argument("names", nargs="+", metavar="ALG", help="names and globs")
    command.add_argument("--to", metavar="DIR", help="the other store, which is made if need be")
    command.add_argument(
        "--as", dest="name", metavar="NAME", help="the name of the copy; without --to, it is made in the same store"
    )

    command = group.command(
        "restore",
        restore,
        "Swap an algorithm's results with the last ones that were set aside.\n"
        "This undoes a --rerun. Giving it again undoes the swap.",
        "tab-bench algs restore mine",
    )
    command.add_argument("alg", metavar="ALG", help="its name, as `algs list` shows it")

    command = group.command("remove", remove, "Delete algorithms with their results.", "tab-bench algs remove 'try-*'")
    command.add_argument("names", nargs="+", metavar="ALG", help="names and globs")
    command.add_argument("--yes", action="store_true", help="do not ask")


def _chosen(args: Namespace, patterns: list[str]) -> tuple["Paths", list[str]]:
    from tab_bench.data.common import select_names
    from tab_bench.store.alg_folder import list_names

    paths = store_of(args).require()
    return paths, select_names("algorithm", patterns, list_names(paths))


def list_(args: Namespace) -> Reply:
    from tab_bench.store.admin.alg_admin import describe_alg
    from tab_bench.store.store import Store

    paths, names = _chosen(args, args.algs)
    index = Store(paths)
    algs = [{k: v for k, v in describe_alg(index, name).items() if k != "results"} for name in names]
    known = sorted({own for alg in algs for own in alg["tags"]})
    for own in sorted({*(args.tag or ())} - {*known}):
        raise unknown("tag", own, known)
    algs = [alg for alg in algs if not args.tag or set(args.tag) & set(alg["tags"])]
    index.save_cache()
    rows = [["Algorithm", "Model", "Tags", "Tasks", "Results"]]
    rows += [
        [a["name"], str(a["model"] or "?"), " ".join(a["tags"]), f"{a['n_tasks']:,}", f"{a['done']:,}"] for a in algs
    ]
    return Reply(algs, text_table(rows, n_left=3) if algs else "There is no algorithm yet.")


def show(args: Namespace) -> Reply:
    from tab_bench.store.admin.alg_admin import describe_alg, require_alg
    from tab_bench.store.store import Store

    require_alg(paths := store_of(args).require(), args.alg)
    alg = describe_alg(Store(paths), args.alg)
    lines = [f"{alg['name']}: {alg['model'] or 'an unknown model'}", f"tags: {' '.join(alg['tags']) or 'none'}"]
    lines += ["parameters:" if alg["params"] else "parameters: the defaults"]
    lines += [f"  {name}: {value}" for name, value in alg["params"].items()]
    lines += [f"folder: {paths.alg(args.alg)}", f"{count(alg['done'], 'result')}, {alg['failed']:,} failed"]
    rows = [[r["task"], r["split_type"], str(r["n_cv"]), number_ranges(r["splits"])] for r in alg["results"]]
    table = ["", text_table([["Task", "Split type", "Folds", "Splits"], *rows], n_left=2)] if rows else []
    return Reply(alg, "\n".join([*map(printable, lines), *table]))


def tag(args: Namespace) -> Reply:
    from tab_bench.data.common import select_names
    from tab_bench.store.admin.alg_admin import tag_alg
    from tab_bench.store.alg_folder import list_algs

    names = select_names("algorithm", args.alg, list_algs(paths := store_of(args).require()))  # not those only timed
    if not (args.tags or args.remove or args.replace):
        raise InputError("name the tags to add, or those to remove with --remove.")
    tags = {name: tag_alg(paths, name, args.tags, args.remove or (), args.replace) for name in names}
    lines = [printable(f"{name}: {' '.join(own) or 'no tag'}") for name, own in tags.items()]
    return Reply([{"name": name, "tags": own} for name, own in tags.items()], "\n".join(lines))


def rename(args: Namespace) -> Reply:
    from tab_bench.store.admin.alg_admin import rename_alg

    rename_alg(store_of(args).require(), args.old, args.new)
    return Reply({"old": args.old, "new": args.new}, f"Renamed {args.old} to {args.new}.")


def copy(args: Namespace) -> Reply:
    from tab_bench.data.paths import Paths
    from tab_bench.store.admin.alg_admin import AlgCopy
    from tab_bench.store.store import Store

    paths, names = _chosen(args, args.names)
    if args.name is not None and len(names) > 1:
        raise InputError(f"--as gives one name, but {len(names)} algorithms are chosen.")
    source, target = Store(paths), Store(Paths(args.to) if args.to else paths)
    copies = [AlgCopy(source, name, target, name if args.name is None else args.name) for name in names]
    copied = [own.apply() for own in copies]
    lines = [
        f"{own['new']}: copied {count(own['n_results'], 'result')} and {count(len(own['tasks']), 'task')}."
        for own in copied
    ]
    return Reply(copied, "\n".join(map(printable, lines)))


def restore(args: Namespace) -> Reply:
    from tab_bench.store.admin.alg_admin import restore_alg

    done = restore_alg(store_of(args).require(), args.alg)
    text = f"{done.alg}: restored {count(done.restored, 'result')}, and set {done.set_aside:,} aside."
    return Reply(done._asdict(), printable(text))


def remove(args: Namespace) -> Reply:
    from tab_bench.store.admin.alg_admin import count_results, remove_algs
    from tab_bench.store.alg_folder import list_names
    from tab_bench.store.moving import refuse_former_names

    paths = store_of(args).require()
    refuse_former_names(paths, args.names, list_names(paths))
    paths, names = _chosen(args, args.names)
    what = printable(f"{', '.join(names)} with {count(sum(count_results(paths, name) for name in names), 'result')}")
    if not args.yes:
        if sys.stdin.isatty():
            print(f"Delete {what}? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            raise InputError(f"this would delete {what}, and nobody answered. Confirm with --yes.")
        if answer.strip().lower() not in ("y", "yes"):
            return Reply({"removed": []}, "Nothing was deleted.")
    remove_algs(paths, names)
    return Reply({"removed": names}, f"Deleted {what}.")
