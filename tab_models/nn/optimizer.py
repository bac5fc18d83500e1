"""AdamW over one flat vector, which takes a few operations a step and makes a snapshot one copy."""

import math
from collections.abc import Sequence

import torch

from tab_models.nn.network import Group, Rates

_EPSILON = 1e-8


class FlatAdam:
    """The parameters become views of `weights`. As in RealMLP, a group's factor enters its decay twice."""

    def __init__(self, groups: Sequence[Group], betas: tuple[float, float]) -> None:
        parameters = [parameter for group in groups for parameter in group.parameters]
        self.weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.moments, self._gradient = self.weights.new_zeros(2, len(self.weights)), torch.zeros_like(self.weights)
        self._betas, start = betas, 0
        self._spans: list[tuple[Group, list[torch.Tensor]]] = []
        for group in groups:
            first = start
            for parameter in group.parameters:
                own, start = slice(start, start + parameter.numel()), start + parameter.numel()
                parameter.data = self.weights[own].view(parameter.shape)
                parameter.grad = self._gradient[own].view(parameter.shape)
            self._spans.append((group, [part[first:start] for part in (self.weights, self.moments[0], self._gradient)]))

    def step(self, number: int, rates: Rates) -> None:
        """Take step `number`, counted from 1, and clear the gradient."""
        (mean, square), gradient, (beta1, beta2) = self.moments, self._gradient, self._betas
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient.square_(), 1 - beta2)
        root = math.sqrt(1 - beta2**number)
        torch.sqrt(square, out=gradient).add_(_EPSILON * root)
        for group, (weights, own_mean, divisor) in self._spans:
            if group.is_decayed and rates.decay:
                weights.mul_(1 - rates.learning * rates.decay * group.factor**2)
            weights.addcdiv_(
                own_mean, divisor, value=-rates.learning * group.factor * group.unit * root / (1 - beta1**number)
            )
        gradient.zero_()
