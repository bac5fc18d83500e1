"""Do `--help` and `status` take at most 3 times as long as `python -c "import numpy"`?"""

import subprocess
import sys
import tempfile

from timing import TAB_BENCH, Command, median_seconds, print_ratios

with tempfile.TemporaryDirectory() as store:
    subprocess.run([TAB_BENCH, "demo", "--store", store], check=True, capture_output=True)
    commands: dict[str, Command] = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "--help": [TAB_BENCH, "--help"],
        "status on the demo's 75 results": [TAB_BENCH, "status", "--store", store],
    }
    seconds = median_seconds(commands, repeats=21)
baseline = seconds.pop("numpy")
print_ratios([(name, ours, baseline, "s", 3) for name, ours in seconds.items()])
