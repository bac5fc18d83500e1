"""Runs inside pytabkit's own environment, whose import takes long. Each line of input is a script to run in a fork."""

import json
import os
import runpy
import sys

import pytabkit.bench.alg_wrappers.interface_wrappers  # noqa: F401

for line in sys.stdin:
    out, *sys.argv = json.loads(line)
    if not (child := os.fork()):
        os.dup2(os.open(out, os.O_WRONLY | os.O_CREAT), 1)
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
    print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
