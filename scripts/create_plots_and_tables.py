"""Write the plots, tables and page of a store into its plots/. `tab-bench report` does the same, with more options."""

import argparse

import tab_bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--store", help="default: $TAB_BENCH_DATA_BASE_FOLDER, else ./tab_bench_data")
parser.add_argument("--out", help="default: plots/ in the store")
parser.add_argument("--tasks", nargs="+", help="collections, source/name and globs (default: all)")
parser.add_argument("--algs", nargs="+", help="names and globs (default: all)")
parser.add_argument("--baseline", help="the algorithm with Elo 1000, from which changes are measured")

try:
    print(tab_bench.report(**vars(parser.parse_args())))
except (tab_bench.InputError, OSError) as error:
    parser.exit(2, f"error: {error}\n")
