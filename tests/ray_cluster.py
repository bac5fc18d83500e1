"""A real Ray cluster of two nodes on loopback. It lives in a process of its own, which runs this file."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil


class Cluster:
    """The head has one core. The other node has two, and two declared GPUs. Neither sees the folder `private`."""

    def __init__(self, private):
        self.private, self._process = private, None
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)  # sockets need short paths
        # Without this file, Ray's head asks the cloud providers' metadata addresses which cloud it is on.
        Path(self._home.name, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        self.env = {"HOME": self._home.name, "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": self._home.name}
        self.env |= {"XDG_CACHE_HOME": f"{self._home.name}/cache", "XDG_CONFIG_HOME": f"{self._home.name}/config"}
        self.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}

    def complete(self):
        if self._process is None:
            hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(self.private)]
            env = {**os.environ, **self.env, "RAY_memory_monitor_refresh_ms": "0"}
            env = {name: text for name, text in env.items() if not name.startswith(("CUDA_VISIBLE_DEVICES", "UV_"))}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._process = subprocess.Popen(
                [*(hide if self.private else []), sys.executable, __file__], env=env, **pipes
            )
        self.address = self._ask("complete")
        return self

    def kill_other_node(self):
        self._ask("kill")

    def close(self):
        if self._process:
            self._process.communicate(timeout=60)
        self._home.cleanup()

    def _ask(self, command):
        print(command, file=self._process.stdin, flush=True)
        return next(line for line in self._process.stdout if line.startswith("ready ")).split()[1]


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def serve():
    from ray.cluster_utils import Cluster as RayCluster

    sizes = {"object_store_memory": 80e6, "memory": 4e9}
    soon = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}  # to notice a node's death
    os.environ["NODE"], cluster = "head", RayCluster(shutdown_at_exit=False)
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False, _system_config=soon, **sizes)
        os.environ["NODE"], other = "other", None
        for command in sys.stdin:
            if command == "kill\n":
                tops = [psutil.Process(process.pid) for _, process in other.live_processes()]
                kill_all([*tops, *(child for top in tops for child in top.children(recursive=True))])
                other = None
            elif other is None:
                other = cluster.add_node(num_cpus=2, num_gpus=2, **sizes)
            print("ready", cluster.address, flush=True)
    finally:
        kill_all(psutil.Process().children(recursive=True))


if __name__ == "__main__":
    serve()
