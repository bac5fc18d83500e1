"""Import known benchmark suites, each into the collection of its name. A second call fetches only what is missing."""

import argparse

import tab_bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "suites",
    nargs="+",
    metavar="SUITE",
    help="openml-cc18, openml-ctr23, amlb-class, amlb-reg, grinsztajn-class, grinsztajn-reg, tabarena, "
    "meta-test-class, meta-test-reg or uci",
)
parser.add_argument("--store", help="default: $TAB_BENCH_DATA_BASE_FOLDER, else ./tab_bench_data")
parser.add_argument("--server", metavar="URL", help="in place of OpenML's or UCI's own")
parser.add_argument("--replace", action="store_true", help="fetch stored sets again; set aside those that changed")
args = parser.parse_args()

exit_code = 0
for name in args.suites:
    try:
        done = tab_bench.import_suite(name, store=args.store, server=args.server, replace=args.replace)
    except (tab_bench.InputError, OSError) as error:
        parser.exit(2, f"error: {name}: {error}\n")
    print(f"{name}: {len(done.tasks)} tasks, {len(done.left_out)} left out by its rules, {len(done.failed)} failed.")
    exit_code |= bool(done.failed)
parser.exit(exit_code)
