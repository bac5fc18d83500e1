"""Jobs on a Ray cluster. Ray only places them: each of its tasks watches one of the same workers as on one machine.

The functions from `_run_job` on are called in Ray's own processes, which never import a model.
"""

import logging
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

from tab_bench import __version__
from tab_bench.errors import InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.machine.files import look_again
from tab_bench.machine.host import host_name, smallest_card_bytes, usable_cores, usable_memory
from tab_bench.run.environments import Interpreter
from tab_bench.run.executors import Worker, check_sendable
from tab_bench.run.jobs import Ending, Job, JobData, JobKind, StoreError
from tab_bench.run.scheduling import Capacity, Needs, obstacle_among
from tab_bench.store.failures import Cause
from tab_bench.store.runners import Runner, note_place
from tab_models.errors import missing_extra
from tab_models.gpus import visible_gpus

_MOST_WORKERS = 4  # each of the user's modules has its own
_IDLE_SECONDS = 10  # then the warm workers go, since Ray's process may serve the user's program for hours
_NODES_SECONDS = 2  # between looks at the cluster
_ANSWER_SECONDS = 120
_SHORT_RUN_SECONDS = 30  # such a run is over before an autoscaler could start a node
_OBJECT_STORE_BYTES = 100 << 20  # of a local cluster; only jobs and their endings pass through it


class RayExecutor:
    """Runs jobs on a Ray cluster, whose nodes must all have the store under the same path.

    Parameters
    ----------
    address : str, default "auto"
        What `ray.init` takes: "auto", "local" or `HOST:PORT`. A connection that is open already is used.
    """

    def __init__(self, address: str = "auto") -> None:
        self._address = address
        self._interpreters: list[Interpreter] = []  # of the algorithms that are about to run

    def check(self, kind: JobKind) -> None:
        check_sendable(kind)
        if kind.interpreter and kind.interpreter not in self._interpreters:
            self._interpreters.append(kind.interpreter)

    def survey(self) -> "_Cluster":
        with self._connection() as ray:
            return _Cluster(ray)

    @contextmanager
    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> Iterator["_RayPool"]:
        interpreters, self._interpreters = self._interpreters, []
        with self._connection() as ray, closing(_RayPool(ray, runner, modules)) as pool:
            for interpreter in interpreters:
                _prepare_nodes(ray, interpreter)
            yield pool

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            import ray
        except ModuleNotFoundError:
            raise missing_extra("running on a Ray cluster", "ray") from None
        with ExitStack() as stack:
            if not ray.is_initialized():
                if self._address == "local" and not _has_token():  # Ray would write one into the home folder
                    os.environ["RAY_AUTH_TOKEN"] = os.urandom(32).hex()
                    stack.callback(os.environ.pop, "RAY_AUTH_TOKEN")
                stack.callback(ray.shutdown)
                _connect(ray, self._address)
            yield ray


class _RunContext(NamedTuple):
    """What a node needs of the run, besides the store.

    It travels with each job, since nodes poll the owner of a `ray.put`, and Ray can hang at exit on such a poll.
    """

    version: str
    runner_file: str
    modules: Mapping[str, bytes]
    import_path: Sequence[str]
    folder: str


class _Submitted(NamedTuple):
    job: Job
    needs: Needs
    start: float


class _Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._card_bytes: dict[str, int | None] = {}  # by node
        self._look_at_nodes()

    def obstacle(self, needs: Needs) -> Cause | None:
        return obstacle_among(self._nodes, needs, "the cluster's nodes have")

    def parallelism(self, needs: Needs) -> int:
        needs = needs.on_cards(self._smallest_card_bytes)
        return max(1, sum(node.parallelism(needs) for node in self._nodes if node.could_run(needs)))

    def _look_at_nodes(self) -> None:
        nodes = _working_nodes(self._ray)
        self._gpu_nodes = [node["NodeID"] for node in nodes if node["Resources"].get("GPU")]
        offers = [node["Resources"] for node in nodes]
        self._nodes = [Capacity(int(has["CPU"]), has.get("memory", 0), int(has.get("GPU", 0))) for has in offers]
        self._looked = time.monotonic()

    def _smallest_card_bytes(self) -> int | None:
        """Ray may give a job any card of the cluster."""
        for node_id in set(self._gpu_nodes) - self._card_bytes.keys():
            try:
                answer = _call_on(self._ray, node_id, _card_bytes)
                self._card_bytes[node_id] = self._ray.get(answer, timeout=_ANSWER_SECONDS)
            except self._ray.exceptions.RayError:
                self._card_bytes[node_id] = None
        return min((self._card_bytes[node_id] or 0 for node_id in self._gpu_nodes), default=0) or None


class _RayPool(_Cluster):
    def __init__(self, ray: Any, runner: Runner, modules: Mapping[str, bytes]) -> None:
        super().__init__(ray)
        self._runner = runner
        self._context = _RunContext(__version__, str(runner.file), modules, _user_import_path(), os.getcwd())
        self._checked: set[str] = set()
        self._check_new_nodes()
        self._opened = time.monotonic()
        self._remote = ray.remote(max_retries=0)(_run_job)  # the loop retries, and keeps the record
        self._running: dict[Any, _Submitted] = {}

    def has_room(self, needs: Needs) -> bool:
        """Ray gets more jobs than it can start, so that no core waits for us.

        An autoscaler adds nodes for those that wait, so a longer run gives Ray enough to double the cluster.
        """
        factor = 1 if time.monotonic() - self._opened < _SHORT_RUN_SECONDS else 2
        used_threads = sum(submitted.needs.threads for submitted in self._running.values())
        used_gpus = sum(submitted.needs.gpu for submitted in self._running.values())
        return (
            any(node.could_run(needs) for node in self._nodes)
            and used_threads <= factor * sum(node.cores for node in self._nodes)
            and (not needs.gpu or used_gpus <= factor * sum(node.n_gpus for node in self._nodes))
        )

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        needs = needs.on_cards(self._smallest_card_bytes)
        # Ray keeps a queue for each distinct request, so sizes are rounded up to a few.
        half_powers_of_two = math.ceil(2 * math.log2(max(needs.n_bytes, 1e8)))
        n_bytes = min(2 ** (half_powers_of_two / 2), self._most_bytes(needs))
        if lease:
            note_place(lease, None, None)
        remote = self._remote.options(
            num_cpus=needs.threads,
            num_gpus=math.floor(needs.gpu * 100) / 100,
            memory=int(n_bytes),
            name=job.key.relative(),
        )
        data = job._replace(gpu_share=needs.gpu or 1.0).to_data()
        reference = remote.remote(self._context, data, bool(needs.gpu), lease)
        self._running[reference] = _Submitted(job, needs._replace(measured_bytes=int(n_bytes)), time.monotonic())

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        ready = []
        if self._running:
            ready, _ = self._ray.wait(list(self._running), timeout=seconds)
        else:
            time.sleep(seconds)
        endings = {reference: self._ending(reference) for reference in ready}
        if time.monotonic() - self._looked > _NODES_SECONDS:
            self._look_at_nodes()
            self._check_new_nodes()
            for reference, submitted in self._running.items():
                cause = self.obstacle(submitted.needs)
                if cause and reference not in endings:  # Ray would let it wait for ever
                    self._ray.cancel(reference, force=True)
                    endings[reference] = Ending(cause, 0, is_disturbed=True)
        return [(self._running.pop(reference).job, ending) for reference, ending in endings.items()]

    def close(self) -> None:
        for reference in self._running:
            self._ray.cancel(reference, force=True)
        if self._running:
            self._ray.wait(list(self._running), num_returns=len(self._running), timeout=5)

    def _ending(self, reference: Any) -> Ending:
        errors = self._ray.exceptions
        try:
            answer = self._ray.get(reference)
        except errors.RayTaskError as error:
            self._check_new_nodes()  # a node without tab_bench is no fault of the model
            return Ending(Cause("error", f"the Ray task failed: {error.cause!r}"[:500], str(error)), 0)
        except errors.RayError as error:
            is_memory = isinstance(error, errors.OutOfMemoryError)
            what = "Ray ended it, since its node ran out of memory" if is_memory else "its node or Ray worker was lost"
            seconds = time.monotonic() - self._running[reference].start
            return Ending(Cause("memory" if is_memory else "crash", what, str(error)), seconds, is_disturbed=True)
        if isinstance(answer, StoreError | InputError):
            raise answer
        return answer

    def _check_new_nodes(self) -> None:
        nodes = [node for node in _working_nodes(self._ray) if node["NodeID"] not in self._checked]
        if nodes:
            _check_nodes(self._ray, self._runner, nodes)
            self._checked.update(node["NodeID"] for node in nodes)

    def _most_bytes(self, needs: Needs) -> float:
        return max(node.n_bytes for node in self._nodes if node.could_run(needs))


def _working_nodes(ray: Any) -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _has_token() -> bool:
    is_named = any(map(os.environ.get, ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")))
    return is_named or os.path.exists(os.path.expanduser("~/.ray/auth_token"))


def _has_local_node() -> bool:
    """A program talks to a cluster through its own host's raylet. In a container, only that one's socket may show."""
    if any(process.info["name"] in ("raylet", "raylet.exe") for process in psutil.process_iter(["name"])):
        return True
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray")
    return any(folder.glob("session_latest/sockets/raylet*"))


def _connect(ray: Any, address: str) -> None:
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address == "local":  # Ray would count the whole machine, whatever Slurm has allotted
        options |= {"num_cpus": usable_cores(), "num_gpus": len(visible_gpus()), "_memory": int(0.9 * usable_memory())}
        options |= {"object_store_memory": _OBJECT_STORE_BYTES, "include_dashboard": False}
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if address not in ("auto", "local"):  # Ray would try a wrong address for minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.port:
                raise ValueError("give auto, local or HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
            if not parts.scheme and not _has_local_node():  # Ray would look for one for a minute
                raise ValueError(
                    "no node of Ray runs on this host. Run the command on the head, or join the cluster first with "
                    f"`ray start --address={address} --num-cpus=0`."
                )
        ray.init(address, **options)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot connect to Ray at {address!r}: {error}") from error
    finally:
        if threading.current_thread() is threading.main_thread() and on_terminate is not None:
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own would end us before the summaries


def _call_on(ray: Any, node_id: str, function: Callable[..., Any], *args: Any) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(num_cpus=0, max_retries=0)(function).options(scheduling_strategy=strategy).remote(*args)


def _check_nodes(ray: Any, runner: Runner, nodes: Sequence[Mapping[str, Any]]) -> None:
    """Have each node look for files that we have just written, and name its version."""
    paths = runner.paths
    token = paths.results() / f".seen.{runner.id[:12]}"
    write_file(token, b"")
    try:
        tokens = [str(runner.file), str(token)]
        answers = [_call_on(ray, node["NodeID"], _probe, tokens, str(paths.tasks())) for node in nodes]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                version = ray.get(answer, timeout=_ANSWER_SECONDS)
            except ray.exceptions.RayTaskError as error:
                version = f"not installed ({str(error.cause).strip().splitlines()[-1]})"
            except ray.exceptions.RayError:  # a node that has just died gets no job either
                continue
            if version is None:
                raise _unseen_store(node["NodeManagerHostname"], str(paths.base()))
            if version != __version__:
                raise _other_version(node["NodeManagerHostname"], version, __version__)
    finally:
        token.unlink(missing_ok=True)


def _prepare_nodes(ray: Any, interpreter: Interpreter) -> None:
    """Have each node find or build an environment, before any job. One that joins later does so for its first job."""
    answers = [_call_on(ray, node["NodeID"], _on_this_node, interpreter) for node in _working_nodes(ray)]
    for answer in answers:
        with suppress(ray.exceptions.RayError):  # a node that has just died gets no job either
            found = ray.get(answer)
            if isinstance(found, InputError):
                raise found


def _user_import_path() -> list[str]:
    """Return the entries of `sys.path` that are not the installation's, since each node has its own."""
    entries = (os.path.abspath(entry) for entry in sys.path)
    return [entry for entry in entries if not entry.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep))]


def _unseen_store(host: str, store: str) -> InputError:
    return InputError(
        f"the Ray node {host} cannot see the store {store}, or cannot write to it. "
        "Put the store on a disk that all nodes have under this path."
    )


def _other_version(host: str, theirs: str, ours: str) -> InputError:
    return InputError(f"tab_bench is {ours} here, but {theirs} on {host}.")


def _run_job(context: _RunContext, job: JobData, has_gpu: bool, lease: str | None) -> Ending | StoreError | InputError:
    """Errors that should stop the whole run are returned, since Ray would wrap them if they were raised."""
    host = host_name()
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES") if has_gpu else None
    # A node that has just joined may get a job before the runner has checked it.
    if context.version != __version__:
        return _other_version(host, __version__, context.version)
    if not (os.path.exists(context.runner_file) or _is_shared(context.runner_file)):
        return _unseen_store(host, str(Path(context.runner_file).parents[2]))
    _warm.timer.cancel()
    with _warm.lock:
        if lease:
            note_place(lease, host, gpu)
        _warm.join(context)
        if job["interpreter"]:
            interpreter = _warm.interpreter_like(Interpreter(**job["interpreter"]))
            if isinstance(interpreter, InputError):
                return interpreter
            job = job | {"interpreter": asdict(interpreter)}
        worker = _warm.worker_for(context, job, gpu)
        try:
            worker.start(job)
            ending = worker.wait()
        except StoreError as error:
            return error
        except BaseException:
            worker.stop()
            raise
        finally:
            _warm.rest()
    return ending


def _on_this_node(interpreter: Interpreter) -> Interpreter | InputError:
    try:
        return interpreter.on_this_machine()
    except InputError as error:
        return InputError(f"an algorithm's environment on the Ray node {host_name()}: {error}")


def _card_bytes() -> int | None:
    """Ray takes only a plain function."""
    return smallest_card_bytes()


def _probe(tokens: Sequence[str], tasks: str) -> str | None:
    """Return our version, or None if the store is not here."""
    return __version__ if all(map(_is_shared, tokens)) and os.path.isdir(tasks) else None


def _is_shared(file: str) -> bool:
    folder, name = os.path.split(file)
    look_again(folder)
    return os.access(folder, os.W_OK) and name in os.listdir(folder)  # listing makes NFS look again


class _WarmWorkers:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._stack = ExitStack()
        self._context: _RunContext | None = None
        self._workers: list[Worker] = []  # the longest idle first
        self._placed: list[str] = []  # the folder of the user's modules, if this node had to be given them
        self._interpreters: dict[str, Interpreter | InputError] = {}  # by the runner's Python for each
        self.timer = threading.Timer(0, str)

    def join(self, context: _RunContext) -> None:
        if self._context != context:
            self._close()
            self._placed = self._place_modules(context)
            self._context = context

    def interpreter_like(self, runners: Interpreter) -> Interpreter | InputError:
        if runners.python not in self._interpreters:
            self._interpreters[runners.python] = _on_this_node(runners)
        ours = self._interpreters[runners.python]
        if isinstance(ours, InputError):
            return ours
        return replace(ours, import_path=[*self._placed, *runners.import_path])

    def worker_for(self, context: _RunContext, job: JobData, gpu: str | None) -> Worker:
        worker = next((warm for warm in self._workers if warm.suits(job, gpu)), None)
        if worker is None:
            folder = context.folder if os.path.isdir(context.folder) else None
            import_path = [*self._placed, *context.import_path, *sys.path]
            worker = Worker(job, gpu=gpu, modules=context.modules, import_path=import_path, folder=folder)
        self._workers = [*(other for other in self._workers if other is not worker), worker]
        while len(self._workers) > _MOST_WORKERS:
            self._workers.pop(0).stop()
        return worker

    def rest(self) -> None:
        def close() -> None:
            with self.lock:
                self._close()

        self.timer = threading.Timer(_IDLE_SECONDS, close)
        self.timer.daemon = True
        self.timer.start()

    def _close(self) -> None:
        while self._workers:
            self._workers.pop().stop()
        self._stack.close()
        self._interpreters.clear()
        self._context = None

    def _place_modules(self, context: _RunContext) -> list[str]:
        """Write the user's modules, unless this node has the same ones: those may have other files beside them."""

        def is_here(name: str, content: bytes) -> bool:
            found = next(filter(Path.is_file, (Path(entry, name) for entry in context.import_path)), None)
            return found is not None and found.read_bytes() == content

        if all(is_here(*module) for module in context.modules.items()):
            return []
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tab-bench-"))
        for name, content in context.modules.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return [folder]


_warm = _WarmWorkers()
