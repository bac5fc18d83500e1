"""The GPUs that this process may use, found without a model library."""

import itertools
import os
import subprocess
from contextlib import suppress


def visible_gpus() -> tuple[str, ...]:
    """Return each device as `CUDA_VISIBLE_DEVICES` names it."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and "SLURM_JOB_ID" not in os.environ:  # Slurm sets it for a job that asked for GPUs
        with suppress(OSError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            listed = ",".join(subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=30).split())
    names = (name.strip() for name in (listed or "").split(","))
    # CUDA stops at the first entry that is no device, such as -1.
    devices = itertools.takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names)
    return tuple(dict.fromkeys(devices))
