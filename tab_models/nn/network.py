"""What the training loop asks of a network, and the parts that the networks share."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tab_models.nn.operations import Dropout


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
