"""What the training loop asks of a network, and the parts that the networks share."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tab_models.nn.operations import Dropout

_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 65536}  # of all members together; on a CPU, few enough for its cache


class Rows(NamedTuple):
    """The training rows."""

    values: Tensor
    codes: Tensor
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
        """Give the parameters the gradient of the mean loss. `batch` has each member's row numbers."""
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
