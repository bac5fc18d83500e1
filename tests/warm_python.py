"""Real processes that start with the libraries imported, since a fresh Python spends up to seconds on those."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(f"sklearn.{part}" for part in ("ensemble", "linear_model", "neighbors", "pipeline")),
        *("clevercsv", "dill", "h5py", "lightgbm", "llvmlite.binding", "psutil", "tqdm", "xgboost"),
        *(f"tab_bench.{part}" for part in ("api", "cli.main", "importers.tables", "racing.live", "run.times")),
    ]
)


def installed(name):
    return Path(sys.executable).parent / name


def run_program(name, args, folder, env, before=""):
    """Run a script, or an installed program such as tab-bench, with no input. `before` is code to run first."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        process = _CONTEXT.Process(target=_become, args=(name, args, folder, env, before, out.name, err.name))
        process.start()
        process.join(300)
        process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, out.read(), err.read())


def _become(name, args, folder, env, before, out, err):
    for descriptor, path in enumerate((os.devnull, out, err)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.dont_write_bytecode = map(str, args), True
    sys.path[:] = [entry for entry in sys.path if entry]
    exec(before, {})
    runpy.run_path(str(installed(name)), run_name="__main__")
