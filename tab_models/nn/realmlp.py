"""RealMLP-TD and RealMLP-TD-S, from Holzmüller, Grinsztajn and Steinwart, "Better by Default" (NeurIPS 2024)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tab_models.nn.inputs import RobustInputs
from tab_models.nn.network import Group, Network, Rates, Rows, uniform
from tab_models.nn.operations import Dropout, activate, waves
from tab_models.nn.realmlp_gradient import write_gradient

_N_FREQUENCIES, _NUMBER_WIDTH, _CATEGORY_WIDTH = 16, 4, 8
_N_BIAS_ROWS = 5
_MAX_START_ROWS = 10_000  # enough to set the first weights


class NumberEmbedding(nn.Module):
    """Four values for each number, from periodic features with learned frequencies.

    `pl` has a cosine and a sine of each, and `plr` adds a ReLU. `pbld` has learned phases, and gives only three values:
    its fourth is the number itself.
    """

    def __init__(self, kind: str, n_columns: int, sigma: float, generator: torch.Generator) -> None:
        super().__init__()
        self.kind, is_pbld = kind, kind == "pbld"
        shape = n_columns, _N_FREQUENCIES if is_pbld else _N_FREQUENCIES // 2
        self.frequencies = nn.Parameter(sigma * torch.randn(shape, generator=generator))
        self.phases = nn.Parameter(uniform(math.pi, *shape, generator=generator)) if is_pbld else None
        width, bound = _NUMBER_WIDTH - is_pbld, _N_FREQUENCIES**-0.5
        self.weight = nn.Parameter(uniform(bound, n_columns, width, _N_FREQUENCIES, generator=generator))
        self.bias = nn.Parameter(uniform(bound, n_columns, width, 1, generator=generator))

    def in_turns(self) -> tuple[Tensor, Tensor]:
        """Return the frequency and phase of each cosine."""
        if self.phases is not None:
            return self.frequencies, self.phases / (2 * math.pi)
        zeros = torch.zeros_like(self.frequencies)
        return self.frequencies.repeat(1, 2), torch.cat([zeros, zeros - 1 / 4], dim=1)

    def forward(self, numbers: Tensor) -> Tensor:
        embedded = torch.baddbmm(self.bias, self.weight, waves(numbers.T, *self.in_turns())).flatten(0, 1).T
        return embedded.relu() if self.kind == "plr" else embedded


class Layer(nn.Module):
    """x W / sqrt(fan_in) + b. `weight` holds W with that factor, and learns at a rate that has it too."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.unit = len(weight) ** -0.5
        self.weight, self.bias = nn.Parameter(self.unit * weight), nn.Parameter(bias)

    @classmethod
    def fitted_to(cls, x: Tensor, width: int, generator: torch.Generator) -> "Layer":
        """Give each unit a std of 1 on `x`, and its kink among the rows."""
        weight = torch.randn(x.shape[1], width, generator=generator)
        outputs = x @ weight / math.sqrt(x.shape[1])
        std = outputs.std(dim=0, correction=0)
        std[std < 1e-12] = 1
        rows = torch.randint(len(x), (_N_BIAS_ROWS, width), generator=generator)
        shares = torch.empty(_N_BIAS_ROWS, width).exponential_(generator=generator)
        return cls(weight / std, -(outputs.gather(0, rows) * shares).sum(0) / (shares.sum(0) * std))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


class RealMLP(Network):
    betas = (0.9, 0.95)
    drops_partial_batch = keeps_last_best = True

    def __init__(
        self,
        params: Mapping[str, Any],
        inputs: RobustInputs,
        train: tuple[Tensor, Tensor],
        n_outputs: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._params, self.act, self.label_smoothing = params, params["act"], params["ls_eps"]
        self.n_numbers = 0 if params["num_emb_type"] == "none" else inputs.n_numbers
        self.first_kept = 0 if params["num_emb_type"] == "pbld" else self.n_numbers  # of the inputs that pass unchanged
        self.numbers = None
        if self.n_numbers:
            self.numbers = NumberEmbedding(params["num_emb_type"], self.n_numbers, params["plr_sigma"], generator)
        sizes = inputs.embedded_sizes
        self.categories = nn.Parameter(torch.randn(sum(sizes), _CATEGORY_WIDTH, generator=generator))
        self.first_codes = nn.Buffer(torch.tensor([0, *sizes]).cumsum(0)[:-1])
        with torch.no_grad():
            rows = torch.randperm(len(train[0]), generator=generator)[:_MAX_START_ROWS]
            self._start_layers(self._embed(train[0][rows], train[1][rows]), n_outputs, generator)

    def _start_layers(self, x: Tensor, n_outputs: int, generator: torch.Generator) -> None:
        params, widths = self._params, list(self._params["hidden_sizes"])
        self.scale = nn.Parameter(torch.ones(x.shape[1])) if params["add_front_scale"] else None
        self.mixes = nn.ParameterList([torch.ones(width) for width in widths] if params["use_parametric_act"] else [])
        self.mixes_by_layer = list(self.mixes) or [None] * len(widths)
        self.layers = nn.ModuleList()
        for width in widths:
            if params["init"] == "data":
                layer = Layer.fitted_to(x, width, generator)
            else:
                layer = Layer(
                    torch.randn(x.shape[1], width, generator=generator), torch.randn(width, generator=generator)
                )
            self.layers.append(layer)
            x = activate(self.act, layer(x))
        if params["init"] == "data":
            self.head = Layer.fitted_to(x, n_outputs, generator)
        else:
            self.head = Layer(torch.zeros(x.shape[1], n_outputs), torch.zeros(n_outputs))

    def _embed(self, values: Tensor, codes: Tensor) -> Tensor:
        categories = nn.functional.embedding(codes + self.first_codes, self.categories).flatten(1)
        numbers = [self.numbers(values[:, : self.n_numbers])] if self.numbers else []
        return torch.cat([categories, *numbers, values[:, self.first_kept :]], dim=1)

    def forward(self, values: Tensor, codes: Tensor, dropout: Dropout | None = None) -> Tensor:
        x = self._embed(values[0], codes[0])
        if self.scale is not None:
            x = x * self.scale
        for layer, mix in zip(self.layers, self.mixes_by_layer, strict=True):
            x = activate(self.act, layer(x), mix, dropout)
        return self.head(x)[None]

    def find_gradient(self, rows: Rows, batch: Tensor, dropout: Dropout) -> None:
        if not batch.is_cpu:
            return super().find_gradient(rows, batch, dropout)
        numbers = batch.numpy()[0]
        values, codes, y = (part.numpy()[numbers] for part in (rows.values, rows.codes, rows.y))
        weights = None if rows.weights is None else rows.weights.numpy()[numbers]
        return write_gradient(self, values, codes, y, weights, dropout)

    def groups(self) -> list[Group]:
        layers = [module for module in self.modules() if isinstance(module, Layer)]
        return [
            Group([self.categories]),
            *(Group([layer.weight], unit=layer.unit) for layer in layers),
            Group([] if self.scale is None else [self.scale], factor=6),
            Group([*self.mixes, *(self.numbers.parameters() if self.numbers else ())], factor=0.1),
            Group([layer.bias for layer in layers], factor=0.1, is_decayed=False),
        ]

    def rates(self, progress: float) -> Rates:
        cycles = (1 - math.cos(2 * math.pi * math.log2(1 + 15 * progress))) / 2
        fading = (1 + math.cos(math.pi * max(0, 2 * progress - 1))) / 2
        return Rates(self._params["lr"] * cycles, self._params["wd"] * fading, self._params["p_drop"] * fading)

    def is_exhausted(self, epoch: int, best_epoch: int) -> bool:
        return self._params["use_early_stopping"] and epoch > 2 * best_epoch + 20
