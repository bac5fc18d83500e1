"""What the training loop asks of a network, and the element-wise operations that the networks share.

On a CPU, torch's own operations take longer than the matrix products around them, so kernels replace them there.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tab_models.compiled.native import Kernels

KERNELS = Kernels("tab_models.nn.kernels", "neural-network")
ACTIVATIONS = ("relu", "selu", "mish")
_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 65536}  # of all members together; on a CPU, few enough for its cache


class Dropout(NamedTuple):
    share: float
    generator: torch.Generator

    def draw(self) -> tuple[int, int]:
        """Return a new seed and the threshold, as the kernels take them."""
        return int(torch.randint(2**32, (), generator=self.generator)), round(self.share * 2**32)


class Rows(NamedTuple):
    """The training rows."""

    values: Tensor  # (rows, inputs)
    codes: Tensor  # (rows, embedded columns)
    y: Tensor  # classes, or a column of standardised targets
    weights: Tensor | None = None  # with a mean of 1

    def take(self, numbers: Tensor) -> "Rows":
        values, codes, y = (part.index_select(0, numbers) for part in (self.values, self.codes, self.y))
        return Rows(values, codes, y, None if self.weights is None else self.weights[numbers])


class Rates(NamedTuple):
    learning: float
    decay: float = 0
    dropout: float = 0


class Group(NamedTuple):
    """Parameters whose learning rate is multiplied by `factor`."""

    parameters: list[nn.Parameter]
    factor: float = 1
    is_decayed: bool = True
    unit: float = 1  # they are held multiplied by this, which scales their steps and not their decay


class Network(nn.Module):
    """Maps (members, rows, …) values and codes to (members, rows, outputs). In prediction, all members share rows."""

    betas: ClassVar[tuple[float, float]] = (0.9, 0.999)
    drops_partial_batch: ClassVar[bool] = False
    keeps_last_best: ClassVar[bool] = False  # of several epochs with the least validation error
    n_members = 1
    label_smoothing = 0.0

    def forward(self, values: Tensor, codes: Tensor, dropout: Dropout | None = None) -> Tensor:
        raise NotImplementedError

    def rows_at_once(self, device: torch.device) -> int:
        return max(1, _ROWS_AT_ONCE[device.type] // self.n_members)

    def find_gradient(self, rows: Rows, batch: Tensor, dropout: Dropout) -> None:
        """Give the parameters the gradient of the mean loss. `batch` has (members, rows) row numbers."""
        for numbers in batch.split(self.rows_at_once(batch.device), dim=1):
            part = rows.take(numbers.flatten())
            values, codes = part.values.unflatten(0, numbers.shape), part.codes.unflatten(0, numbers.shape)
            outputs = self(values, codes, dropout).flatten(0, 1)
            # Dividing by the batch's own weight instead would let a heavy row count for less than it should.
            (self._total_loss(outputs, part) / batch.numel()).backward()

    def _total_loss(self, outputs: Tensor, rows: Rows) -> Tensor:
        reduction = "sum" if rows.weights is None else "none"
        if rows.y.is_floating_point():
            loss = nn.functional.mse_loss(outputs, rows.y, reduction=reduction)
        else:
            smoothing = self.label_smoothing
            loss = nn.functional.cross_entropy(outputs, rows.y, reduction=reduction, label_smoothing=smoothing)
        return loss if rows.weights is None else (loss.flatten() * rows.weights).sum()

    def groups(self) -> list[Group]:
        return [Group(list(self.parameters()))]

    def rates(self, progress: float) -> Rates:
        """`progress` runs from 0 to 1 over all steps."""
        raise NotImplementedError

    def is_exhausted(self, epoch: int, best_epoch: int) -> bool:
        """Tell whether to stop early. Epochs count from 1."""
        return False


def uniform(bound: float, *shape: int, generator: torch.Generator) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


def activate(name: str, x: Tensor, mix: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
    """Return x + mix (f(x) - x) after dropout. `mix` has a value for each unit of the last axis, by default 1."""
    if not x.is_cpu:
        return activate_in_torch(name, x, mix, dropout)
    mix = torch.ones(x.shape[-1]) if mix is None else mix
    seed, threshold = dropout.draw() if dropout else (0, 0)
    return _CompiledActivation.apply(ACTIVATIONS.index(name), x, mix, seed, threshold)


def activate_in_torch(name: str, x: Tensor, mix: Tensor | None, dropout: Dropout | None) -> Tensor:
    values = getattr(torch.nn.functional, name)(x)
    if mix is not None:
        values = torch.lerp(x, values, mix)
    if dropout and dropout.share:
        kept = torch.empty_like(x).bernoulli_(1 - dropout.share, generator=dropout.generator)
        values = values * kept.div_(1 - dropout.share)
    return values


def waves(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """Return cos(2π (frequency x + phase)) as (columns, waves, rows), from (columns, rows) and (columns, waves)."""
    if not x.is_cpu or torch.is_grad_enabled():
        return torch.addcmul(phases[..., None], frequencies[..., None], x[:, None]).mul(2 * math.pi).cos()
    out = x.new_empty(*phases.shape, x.shape[1])
    KERNELS.call("waves_forward", *map(_matrix, (x, frequencies, phases, out)))
    return out


class _CompiledActivation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: int, x: Tensor, mix: Tensor, seed: int, threshold: int) -> Tensor:
        ctx.arguments = function, _matrix(x), mix.detach().numpy(), seed, threshold
        out = x.new_empty(x.shape)
        KERNELS.call("activate_forward", *ctx.arguments, _matrix(out))
        return out

    @staticmethod
    def backward(ctx: Any, of_out: Tensor) -> tuple[None, Tensor, Tensor, None, None]:
        of_x, of_mix = of_out.new_empty(of_out.shape), of_out.new_zeros(of_out.shape[-1])
        KERNELS.call("activate_backward", *ctx.arguments, (_matrix(of_out), _matrix(of_x), of_mix.numpy()))
        return None, of_x, of_mix, None, None


def _matrix(x: Tensor) -> Any:
    return x.detach().contiguous().numpy().reshape(-1, x.shape[-1])


def load_kernels() -> None:
    """Call each kernel with the types that a training has, which compiles it if need be."""
    square, row = np.ones((4, 4), np.float32), np.ones(4, np.float32)
    one = square[:1, :1]
    KERNELS.call("activate_forward", 0, square, row, 0, 0, square)
    KERNELS.call("activate_backward", 0, square, row, 0, 0, (square, square, row))
    KERNELS.call("waves_forward", one, one, one, one)
    KERNELS.call("waves_backward", one, one, one, (square, square, square))
    KERNELS.call("adam_step", square, np.array([4]), row, square)
