"""How much memory this machine's GPUs have."""

import subprocess
from functools import cache


@cache
def smallest_card_bytes() -> int | None:
    """Return None if that is unknown, as for cards that are cut into MIG slices.

    All cards count, since CUDA may number them in another order than nvidia-smi does.
    """
    query = ["nvidia-smi", "--query-gpu=memory.total,mig.mode.current", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=30).strip().splitlines()
        if any("Enabled" in line for line in lines):
            return None
        return min(int(line.partition(",")[0]) for line in lines) * 2**20
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
