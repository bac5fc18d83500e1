"""The one training loop: epochs, validation, the best epoch, the time limit and checkpoints."""

import math
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from tab_models.alg_interfaces.alg_interfaces import FitContext, scratch_path
from tab_models.data.data import DictDataset
from tab_models.metrics import score, weighting
from tab_models.nn.inputs import Inputs
from tab_models.nn.network import KERNELS, Dropout, Group, Network, Rates, Rows, load_kernels

_ADAM_EPSILON = 1e-8
_CHECKPOINT_SECONDS = 2  # the least time between two
_CHECKPOINT_SHARE = 0.01  # of the time, which writing them may take
_LIBRARIES = ThreadpoolController()

load_kernels()  # a job imports this before its clock starts, so compiling is charged to no fit


class FittedNetwork:
    """Predicts the members' mean probabilities or values. Regression targets are standardised inside."""

    def __init__(self, network: Network, inputs: Inputs, train: DictDataset, clamps: bool, ctx: FitContext) -> None:
        self.network, self.device = network.to(ctx.device), ctx.device
        self._inputs, self._threads = inputs, ctx.threads
        self.is_classifier = bool(train.get_n_classes())
        y = train.y.astype(np.float64)
        self._mean = weighting.mean(y, train.weights)
        self._std = np.sqrt(weighting.variance(y, train.weights)) or 1.0
        self._range = (y.min(), y.max()) if clamps else (-np.inf, np.inf)
        self.fit_params: dict[str, Any] = {}
        self.earlier_seconds = 0.0

    def tensors(self, ds: DictDataset) -> tuple[Tensor, Tensor]:
        values, codes = self._inputs(ds)
        return torch.from_numpy(values).to(self.device), torch.from_numpy(codes).to(self.device)

    def training_rows(self, ds: DictDataset) -> Rows:
        y = ds.y[:, 0].astype(np.int64) if self.is_classifier else ((ds.y - self._mean) / self._std).astype(np.float32)
        weights = None if ds.weights is None else torch.tensor(ds.weights, dtype=torch.float32, device=self.device)
        return Rows(*self.tensors(ds), torch.from_numpy(y).to(self.device), weights)

    def predict(self, x: DictDataset) -> np.ndarray:
        with torch_settings(self._threads):
            return self.outputs(*self.tensors(x))

    @torch.no_grad()
    def outputs(self, values: Tensor, codes: Tensor) -> np.ndarray:
        parts, n_rows = [], self.network.rows_at_once(values.device)
        for some_values, some_codes in zip(values.split(n_rows), codes.split(n_rows), strict=True):
            outputs = self.network(some_values[None], some_codes[None])
            parts.append(outputs.log_softmax(-1).logsumexp(0) if self.is_classifier else outputs.mean(0))
        joined = torch.cat(parts).cpu().numpy()
        if self.is_classifier:
            return joined - math.log(self.network.n_members)
        return np.clip(joined.astype(np.float64) * self._std + self._mean, *self._range)


class Training:
    """Each epoch has a seed of its own, so a training that resumes gives the result of an unbroken one."""

    def __init__(
        self, model: FittedNetwork, train: DictDataset, batch_size: int, n_epochs: int, ctx: FitContext
    ) -> None:
        self._model, self._network, self._ctx, self._n_epochs = model, model.network, ctx, n_epochs
        self._rows = model.training_rows(train)
        self._batch_size = min(batch_size, len(train))
        rounded = math.floor if model.network.drops_partial_batch else math.ceil
        self._n_steps = rounded(len(train) / self._batch_size)  # of an epoch
        self._optimizer = FlatAdam(model.network.groups(), model.network.betas)
        self._best = self._optimizer.weights.clone()
        self._errors: list[float] = []  # after each epoch; 0 without validation rows
        self._best_epoch = 0
        self._start = time.perf_counter()

    def run(self, val: DictDataset | None, last_epoch: int | None) -> None:
        """Leave the best epoch's weights in the network. A refit has no `val`, and ends with `last_epoch`."""
        model, checkpoints = self._model, Checkpoints(scratch_path())
        self._last_epoch = last_epoch or self._n_epochs
        self._resume(checkpoints.load())
        val_tensors = model.tensors(val) if val else None
        is_whole = True  # until the time limit cuts an epoch short
        while is_whole and not self._is_over():
            is_whole, error = self._train_epoch(), 0.0
            if val and val_tensors:
                metric = self._ctx.val_metric
                outputs = model.outputs(*val_tensors)
                error = score(outputs, val.y, [metric], val.task_type, weights=val.weights)[metric]
            self._end_epoch(error, is_judged=val is not None)
            if is_whole and (checkpoints.is_due() or (checkpoints.exists and self._is_over())):
                checkpoints.save(self._state())
        self._optimizer.weights.copy_(self._best)
        for parameter in self._network.parameters():  # as views, they would keep all of the optimiser's memory
            parameter.data, parameter.grad = parameter.detach().clone(), None
        model.fit_params = {"stop_epoch": self._best_epoch, "curve": self._errors if val else []}

    def _is_over(self) -> bool:
        return len(self._errors) >= self._last_epoch or self._network.is_exhausted(len(self._errors), self._best_epoch)

    def _train_epoch(self) -> bool:
        """Tell whether there was time for all of it."""
        epoch, network, y = len(self._errors), self._network, self._rows.y
        seed = int(np.random.SeedSequence([self._ctx.seed, epoch]).generate_state(1)[0])
        generator, start = torch.Generator(y.device).manual_seed(seed), time.perf_counter()
        orders = [torch.randperm(len(y), generator=generator, device=y.device) for _ in range(network.n_members)]
        for i, batch in enumerate(torch.stack(orders).split(self._batch_size, dim=1)[: self._n_steps]):
            step = epoch * self._n_steps + i
            rates = network.rates(step / (self._n_epochs * self._n_steps))
            network.find_gradient(self._rows, batch, Dropout(rates.dropout, generator))
            self._optimizer.step(step + 1, rates)
            # Validating and predicting all rows take about as long as one more epoch.
            is_last = step + 1 == self._n_steps * self._last_epoch
            if not is_last and self._ctx.is_out_of_time((time.perf_counter() - start) / (i + 1) * (self._n_steps + 1)):
                return False
        return True

    def _end_epoch(self, error: float, is_judged: bool) -> None:
        least = self._errors[self._best_epoch - 1] if self._best_epoch else math.inf
        is_finite = bool(self._optimizer.weights.sum().isfinite())
        if not is_finite or math.isnan(error):
            error = math.inf
        self._errors.append(error)
        takes_tie = is_finite and (self._network.keeps_last_best or not is_judged or least == math.inf)
        if not self._best_epoch or error < least or (error == least and takes_tie):
            self._best_epoch = len(self._errors)
            self._best.copy_(self._optimizer.weights)

    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self._optimizer.weights, "moments": self._optimizer.moments, "best": self._best}

    def _state(self) -> dict[str, Any]:
        seconds = self._model.earlier_seconds + time.perf_counter() - self._start
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}
        return {**arrays, "errors": self._errors, "best_epoch": self._best_epoch, "seconds": seconds}

    def _resume(self, state: dict[str, np.ndarray] | None) -> None:
        if state:
            for name, tensor in self._tensors().items():
                tensor.copy_(torch.from_numpy(state[name]))
            self._errors, self._best_epoch = state["errors"].tolist(), int(state["best_epoch"])
            self._model.earlier_seconds = float(state["seconds"])
            print(f"Resumed after epoch {len(self._errors)}.")


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Subnormal numbers, which Adam's moments decay into, are many times slower than zeros."""
    n_threads = torch.get_num_threads()
    flushed = not torch.tensor(1e-40).mul(1.0).item()  # torch has no call that tells
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    try:
        with _LIBRARIES.limit(limits=threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(n_threads)
        torch.set_flush_denormal(flushed)


class FlatAdam:
    """AdamW over one flat vector, which takes a few operations a step and makes a snapshot one copy.

    The parameters become views of `weights`. As in RealMLP, a group's factor enters its decay twice.
    """

    def __init__(self, groups: Sequence[Group], betas: tuple[float, float]) -> None:
        parameters = [parameter for group in groups for parameter in group.parameters]
        self._state = parameters[0].new_zeros(4, sum(parameter.numel() for parameter in parameters))
        self.weights, self.moments, gradient = self._state[0], self._state[1:3], self._state[3]
        self._groups, self._betas = groups, betas
        self._ends = np.cumsum([sum(parameter.numel() for parameter in group.parameters) for group in groups])
        start = 0
        for parameter in parameters:
            span = slice(start, start + parameter.numel())
            start = span.stop
            parameter.data = self.weights[span].view(parameter.shape).copy_(parameter.detach())
            parameter.grad = gradient[span].view(parameter.shape)

    def step(self, number: int, rates: Rates) -> None:
        """Take step `number`, counted from 1, and clear the gradient."""
        root = math.sqrt(1 - self._betas[1] ** number)
        rate, decay = rates.learning * root / (1 - self._betas[0] ** number), rates.learning * rates.decay
        shared = np.array([*self._betas, _ADAM_EPSILON * root], np.float32)
        by_group = np.empty((len(self._groups), 2), np.float32)
        by_group[:, 0] = [1 - group.is_decayed * decay * group.factor**2 for group in self._groups]
        by_group[:, 1] = [rate * group.factor * group.unit for group in self._groups]
        if self._state.is_cpu:
            KERNELS.call("adam_step", self._state.numpy(), self._ends, shared, by_group)
        else:
            step_in_torch(self._state, self._ends, shared, by_group)


def step_in_torch(state: torch.Tensor, ends: np.ndarray, shared: np.ndarray, by_group: np.ndarray) -> None:
    """Take one step of Adam, and clear the gradient.

    `state` is (4, weights): the weights, both moments and the gradient. The groups of weights stop at `ends`. `shared`
    has both betas and epsilon, and `by_group` is (groups, 2): the share of a weight that decay leaves, and the rate.
    """
    _, mean, square, gradient = state
    beta1, beta2, epsilon = shared.tolist()
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square_(), 1 - beta2)
    torch.sqrt(square, out=gradient).add_(epsilon)
    groups = state.tensor_split(ends[:-1].tolist(), dim=1)
    for (weights, group_mean, _, divisor), (kept, rate) in zip(groups, by_group.tolist(), strict=True):
        weights.mul_(kept).addcdiv_(group_mean, divisor, value=-rate)
    gradient.zero_()


class Checkpoints:
    """A training's state on the disk, as plain arrays. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / "training.npz" if folder else None
        self._due = time.monotonic() + _CHECKPOINT_SECONDS
        self.exists = bool(self._path and self._path.exists())

    def load(self) -> dict[str, np.ndarray] | None:
        """A damaged one only costs its time."""
        if self._path and self.exists:
            with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(self._path) as arrays:
                return dict(arrays)
        return None

    def is_due(self) -> bool:
        return self._path is not None and time.monotonic() > self._due

    def save(self, arrays: Mapping[str, Any]) -> None:
        assert self._path
        start, staged = time.monotonic(), self._path.with_name("next.npz")
        staged.parent.mkdir(parents=True, exist_ok=True)
        np.savez(staged, **arrays)
        staged.replace(self._path)
        self.exists = True
        self._due = start + max(_CHECKPOINT_SECONDS, (time.monotonic() - start) / _CHECKPOINT_SHARE)
