"""AdamW over one flat vector, which takes a few operations a step and makes a snapshot one copy."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from tab_models.nn.kernels import KERNELS
from tab_models.nn.network import Group, Rates

_EPSILON = 1e-8


class FlatAdam:
    """The parameters become views of `weights`. As in RealMLP, a group's factor enters its decay twice."""

    def __init__(self, groups: Sequence[Group], betas: tuple[float, float]) -> None:
        parameters = [parameter for group in groups for parameter in group.parameters]
        self._state = parameters[0].new_zeros(4, sum(parameter.numel() for parameter in parameters))
        self.weights, self.moments, gradient = self._state[0], self._state[1:3], self._state[3]
        self._groups, self._betas, start = groups, betas, 0
        self._ends = np.cumsum([sum(parameter.numel() for parameter in group.parameters) for group in groups])
        for parameter in parameters:
            span, start = slice(start, start + parameter.numel()), start + parameter.numel()
            parameter.data = self.weights[span].view(parameter.shape).copy_(parameter.detach())
            parameter.grad = gradient[span].view(parameter.shape)

    def step(self, number: int, rates: Rates) -> None:
        """Take step `number`, counted from 1, and clear the gradient."""
        root = math.sqrt(1 - self._betas[1] ** number)
        rate, decay = rates.learning * root / (1 - self._betas[0] ** number), rates.learning * rates.decay
        shared = np.array([*self._betas, _EPSILON * root], np.float32)
        by_group = np.array(
            [
                (1 - group.is_decayed * decay * group.factor**2, rate * group.factor * group.unit)
                for group in self._groups
            ],
            np.float32,
        )
        if self._state.is_cpu:
            KERNELS.call("adam.step", self._state.numpy(), self._ends, shared, by_group)
        else:
            step_in_torch(self._state, self._ends, shared, by_group)


def step_in_torch(state: torch.Tensor, ends: np.ndarray, shared: np.ndarray, by_group: np.ndarray) -> None:
    """`state` has the weights, both moments and the gradient. A group has a share that it keeps, and a rate."""
    (_, mean, square, gradient), (beta1, beta2, epsilon) = state, shared.tolist()
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square_(), 1 - beta2)
    torch.sqrt(square, out=gradient).add_(epsilon)
    groups = state.tensor_split(ends[:-1].tolist(), dim=1)
    for (weights, group_mean, _, divisor), (kept, rate) in zip(groups, by_group.tolist(), strict=True):
        weights.mul_(kept).addcdiv_(group_mean, divisor, value=-rate)
    gradient.zero_()
