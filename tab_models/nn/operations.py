"""The networks' element-wise operations.

On a CPU, torch's take longer than the matrix products around them, so kernels replace them there.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tab_models.nn.kernels import KERNELS

ACTIVATIONS = ("relu", "selu", "mish")


class Dropout(NamedTuple):
    share: float
    generator: torch.Generator

    def draw(self) -> tuple[int, int]:
        """Return a new seed and the threshold, as the kernels take them."""
        return int(torch.randint(2**32, (), generator=self.generator)), round(self.share * 2**32)


def activate(name: str, x: Tensor, mix: Tensor | None = None, dropout: Dropout | None = None) -> Tensor:
    """Return x + mix (f(x) - x) after dropout. `mix` has a value for each unit of the last axis, by default 1."""
    if not x.is_cpu:
        return activate_in_torch(name, x, mix, dropout)
    mix = torch.ones(x.shape[-1]) if mix is None else mix
    return _CompiledActivation.apply(ACTIVATIONS.index(name), x, mix, *(dropout.draw() if dropout else (0, 0)))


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
    KERNELS.call("waves.forward", *map(_matrix, (x, frequencies, phases, out)))
    return out


class _CompiledActivation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: int, x: Tensor, mix: Tensor, seed: int, threshold: int) -> Tensor:
        ctx.arguments, out = (function, _matrix(x), mix.detach().numpy(), seed, threshold), x.new_empty(x.shape)
        KERNELS.call("activations.forward", *ctx.arguments, _matrix(out))
        return out

    @staticmethod
    def backward(ctx: Any, of_out: Tensor) -> tuple[None, Tensor, Tensor, None, None]:
        of_x, of_mix = of_out.new_empty(of_out.shape), of_out.new_zeros(of_out.shape[-1])
        KERNELS.call("activations.backward", *ctx.arguments, (_matrix(of_out), _matrix(of_x), of_mix.numpy()))
        return None, of_x, of_mix, None, None


def _matrix(x: Tensor) -> Any:
    return x.detach().contiguous().numpy().reshape(-1, x.shape[-1])
