"""Runs inside pytabkit's own environment: `run_pytabkit.py STORE COLLECTION RUNS_AS_JSON`. It starts no Ray."""

import json
import os
import sys
import tempfile

import numpy as np
from pytabkit.bench.alg_wrappers import interface_wrappers
from pytabkit.bench.data.paths import Paths
from pytabkit.bench.data.tasks import TaskCollection
from pytabkit.bench.run.results import save_summaries
from pytabkit.bench.run.task_execution import RunConfig, TabBenchJobManager
from pytabkit.bench.scheduling.resources import NodeResources
from pytabkit.models.sklearn.default_params import DefaultParams

paths = Paths(os.path.abspath(sys.argv[1]))
scratch = tempfile.TemporaryDirectory()
os.chdir(scratch.name)  # its CatBoost writes logs into the working folder
infos = TaskCollection.from_name(sys.argv[2], paths).load_infos(paths)
for name, run in json.loads(sys.argv[3]).items():
    params = {**(getattr(DefaultParams, run["preset"]) if "preset" in run else {}), **run.get("params", {})}
    wrapper = getattr(interface_wrappers, f"{run['model']}InterfaceWrapper")(**params, n_threads=1)
    config, manager = RunConfig(**run["config"], save_y_pred=True), TabBenchJobManager(paths)
    manager.add_jobs(infos, config, name, wrapper)
    for job in manager.jobs:
        job(NodeResources(0, 1, 4.0, np.zeros(0), np.zeros(0), np.zeros(0)))
    save_summaries(paths, infos, name, config.n_cv, rerun=True)
