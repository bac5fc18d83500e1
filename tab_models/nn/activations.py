"""RealMLP's activation, x + mix (f(x) - x), followed by dropout.

torch's own SELU and Mish, with their gradients, take longer on a CPU than the matrix products around them. Here each
takes one exponential, which its slope shares.
"""

import math
from typing import Any

import torch
from torch import Tensor

_SELU_SCALE, _SELU_DEPTH = 1.0507009873554805, 1.7580993408473766
_LOG2_E, _LOG2_DEPTH = math.log2(math.e), torch.tensor(math.log2(_SELU_DEPTH))  # exp2 is three times as fast as exp
_MISH_LINEAR = 20  # beyond this, Mish is the identity in float32


def _relu(x: Tensor, with_slope: bool) -> tuple[Tensor, Tensor | None]:
    values = x.relu()
    return values, values.sign() if with_slope else None


def _selu(x: Tensor, with_slope: bool) -> tuple[Tensor, Tensor | None]:
    positive, below = x.relu(), torch.add(_LOG2_DEPTH, x.clamp(max=0), alpha=_LOG2_E).exp2_()
    values = torch.add(below, positive, alpha=_SELU_SCALE).sub_(_SELU_DEPTH)
    return values, below.add_(positive.sign_(), alpha=_SELU_SCALE - _SELU_DEPTH) if with_slope else None


def _mish(x: Tensor, with_slope: bool) -> tuple[Tensor, Tensor | None]:
    """With e = exp(x) and q = (1 + e)² + 1, tanh(softplus(x)) is 1 - 2 / q, and its slope is 4 e (1 + e) / q²."""
    e = x.clamp(max=_MISH_LINEAR).mul_(_LOG2_E).exp2_()
    product = torch.addcmul(e, e, e)
    numerator = e.add_(product)
    q = numerator + 2
    gate = numerator.div_(q)
    return x * gate, gate.addcmul_(x, product.div_(q).div_(q), value=4) if with_slope else None


FUNCTIONS = {"relu": _relu, "selu": _selu, "mish": _mish}


def activate(name: str, x: Tensor, mix: Tensor | None, mask: Tensor | None) -> Tensor:
    if torch.is_grad_enabled():
        return _Activation.apply(name, x, mix, mask)
    values, _ = FUNCTIONS[name](x, False)
    return values if mix is None else torch.lerp(x, values, mix, out=values)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, x: Tensor, mix: Tensor | None, mask: Tensor | None) -> Tensor:
        (values, slope), change = FUNCTIONS[name](x, True), None
        if mix is not None:
            change = values.sub_(x)
            values = torch.addcmul(x, change, mix)
        ctx.save_for_backward(slope, change, mix, mask)
        return values if mask is None else values.mul_(mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor | None, None]:
        slope, change, mix, mask = ctx.saved_tensors
        gradient = gradient if mask is None else gradient * mask
        direct = gradient * slope
        if mix is None:
            return None, direct, None, None
        return None, torch.lerp(gradient, direct, mix, out=direct), (gradient * change).sum(0), None
