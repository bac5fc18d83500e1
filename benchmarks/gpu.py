"""Does a GPU give the CPU's answers, and how much sooner? ABX scorings and the built-in models, in one run.

It needs ../shared and a GPU.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from abx_speed import FROM_LOADING, SHARED, WORKLOADS
from timing import print_machine, run_measured

import tab_bench
from tab_bench import AlgWrapper
from tab_bench.tables import text_table

DEVICES = ("cpu", "cuda")
MODELS = {
    "realmlp": {"n_epochs": 16},
    "realmlp-s": {"n_epochs": 16},
    "tabm": {"n_epochs": 2},
    "xgb-d": {},
    "catboost-d": {},
}


def abx_row(name: str) -> list[str]:
    options, speaker, context = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, name)
        run_measured([sys.executable, SHARED / "peers/make_workload.py", folder, *options.split()])
        replies = {}
        for device in ("cpu", *DEVICES):  # the first one compiles the kernels, and warms the file cache
            # Like the other imports, that of torch is not timed.
            command = [
                sys.executable,
                "-c",
                f"import torch\n{FROM_LOADING}",
                str(folder),
                speaker,
                context,
                "1",
                device,
            ]
            replies[device] = json.loads(run_measured(command)[2])
    cpu, gpu = replies["cpu"], replies["cuda"]
    times = [f"{cpu['seconds']:.2f}", f"{gpu['seconds']:.2f}", f"{cpu['seconds'] / gpu['seconds']:.2f}"]
    return [name, *times, f"{cpu['error_rate']:.6f}", f"{gpu['error_rate']:.6f}"]


def model_row(name: str) -> list[str]:
    algs = {device: AlgWrapper(name, MODELS[name], device=device) for device in DEVICES}
    with tempfile.TemporaryDirectory() as store:
        tab_bench.import_table(SHARED / "data/tabular/adult.csv.gz", "income", store=store)
        tab_bench.benchmark(algs, store=store, n_splits=2, progress=False)
        found = tab_bench.compare("cpu", "cuda", store, metric="cross_entropy").to_dict()
    (task,) = found["tasks"]
    times = [f"{found['fit_s_a']:.2f}", f"{found['fit_s_b']:.2f}", f"{found['fit_s_a'] / found['fit_s_b']:.2f}"]
    return [name, *times, f"{task['error_a']:.4f}", f"{task['error_b']:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    header = ["", "One CPU thread, s", "GPU, s", "Speed-up", "Error on the CPU", "on the GPU"]
    print(text_table([header, *map(abx_row, args.workloads), *map(model_row, args.models)]))
    print_machine()


if __name__ == "__main__":
    main()
