"""Jobs that share a GPU, with stand-ins for torch and nvidia-smi."""

import json
import os
from functools import partial

import numpy as np
import pytest
from helpers import ROOT
from run_helpers import doing, notes, write_models
from user_code import acts

import tab_bench
from tab_models.alg_interfaces.alg_interfaces import FitContext
from tab_models.registry import make_model


def run_on_card(bench, mebibytes, algs, *flags, code=0):
    write_models(bench)
    bench.write("bin/nvidia-smi", f"#!/bin/sh\necho '{mebibytes}, [N/A]'").chmod(0o755)
    env = {"CUDA_VISIBLE_DEVICES": "0", "PATH": f"{bench.folder}/bin{os.pathsep}{os.environ['PATH']}"}
    return bench.json("run", bench.write("spec.yaml", f"algs: {json.dumps(algs)}"), *flags, env=env, code=code)


def on_gpu(model, act, **options):
    return doing(act, f"models:{model}", device="cuda", **options)


def test_a_learned_share_is_the_jobs_own_and_grows_on_a_smaller_card(bench):
    bench.add()
    algs = {
        "net": on_gpu("SeemsToUseTorch", partial(acts.note_gpu_share, name="net")),
        "trees": on_gpu("Does", partial(acts.note_gpu_share, name="trees")),
    }
    for n_splits, mebibytes in enumerate([80_000, 80_000, 8_000, "[N/A]"], 1):
        run_on_card(bench, mebibytes, algs, "--splits", n_splits, "--workers", 1)
    shares = {name: [float(line.split()[1]) for line in notes(bench) if line.startswith(name)] for name in algs}
    assert shares == {"net": [1, 0.25, pytest.approx(1.2 * 4e9 / (8_000 * 2**20)), 1], "trees": [1] * 4}


def test_a_job_that_runs_out_of_a_shared_card_gets_the_whole_and_fails_only_there(bench):
    bench.add()
    full = acts.run_out_of_gpu_memory
    algs = {
        "large": on_gpu("Does", partial(full, below_share=1), limits={"gpu": 0.5}),
        "huge": on_gpu("Does", full, limits={"gpu": 0.5}),
        "alone": on_gpu("Does", full),
    }
    report = run_on_card(bench, 8_000, algs, "--splits", 1, code=1)
    assert [(f["alg"], f["kind"], f["attempts"]) for f in report["failed"]] == [
        ("alone", "memory", 1),
        ("huge", "memory", 2),
    ]
    assert [attempt["kind"] for attempt in bench.record("large")["earlier_attempts"]] == ["memory"]


def test_no_process_of_a_built_in_model_outlives_its_job_on_a_gpu(bench):
    """An idle one would keep its memory on a card that has been handed on."""
    pytest.importorskip("catboost")
    tab_bench.import_table(np.ones((60, 1)), np.arange(60) % 2, name="t", store=bench.store)
    watch = """
        import os, sys
        def note_commit(event, args):
            if event == "os.rename" and "/results/" in str(args[1]):
                print(os.getpid(), file=open("notes", "a"), flush=True)
        sys.addaudithook(note_commit)
    """
    bench.write("site/sitecustomize.py", watch)
    # On rows that are all alike, it fits nothing that would need a real card.
    env = {"CUDA_VISIBLE_DEVICES": "0", "PYTHONPATH": os.pathsep.join([str(bench.folder / "site"), str(ROOT)])}
    bench.cli("run", bench.write("spec.yaml", "algs: {c: {model: catboost, device: cuda}}"), "--splits", 2, env=env)
    assert len(set(notes(bench))) == 2


@pytest.mark.parametrize(("given", "expected"), [({}, 0.95 * 0.25), ({"gpu_ram_part": 0.1}, 0.1)])
def test_catboost_takes_only_its_share_of_a_card(bench, monkeypatch, given, expected):
    catboost = pytest.importorskip("catboost")

    class BuiltError(Exception):
        pass

    def refuse(params):
        raise BuiltError(params)

    monkeypatch.setattr(catboost, "CatBoost", refuse)
    rows = bench.add().load_task(bench.paths).ds
    with pytest.raises(BuiltError) as built:
        make_model("catboost", given).fit(
            rows, rows, FitContext(val_metric="class_error", device="cuda", gpu_share=0.25)
        )
    assert built.value.args[0]["gpu_ram_part"] == expected
