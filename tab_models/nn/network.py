"""What the training loop asks of a network, and the parts that the networks share."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tab_models.nn.operations import Dropout

Rows = tuple[Tensor, Tensor, Tensor]  # values, codes, and either classes or a column of standardised targets
_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 65536}  # of all members together; on a CPU, few enough for its cache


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
        for own in batch.split(self.rows_at_once(batch.device), dim=1):
            values, codes, y = (part.index_select(0, own.flatten()) for part in rows)
            outputs = self(values.unflatten(0, own.shape), codes.unflatten(0, own.shape), dropout).flatten(0, 1)
            if y.is_floating_point():
                loss = nn.functional.mse_loss(outputs, y, reduction="sum")
            else:
                loss = nn.functional.cross_entropy(outputs, y, reduction="sum", label_smoothing=self.label_smoothing)
            (loss / batch.numel()).backward()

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
