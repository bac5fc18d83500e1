"""TabM, from Gorishniy, Kotelnikov and Babenko, "TabM: Advancing Tabular Deep Learning with Parameter-Efficient
Ensembling" (ICLR 2025)."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tab_models.nn.network import Dropout, Network, Rates, activate, uniform


class SharedLayer(nn.Module):
    """Member i computes ((x r_i) W) s_i + b_i, where all share W."""

    def __init__(self, input_scales: Tensor, width: int, generator: torch.Generator) -> None:
        super().__init__()
        n_members, _, fan_in = input_scales.shape
        self.input_scales = nn.Parameter(input_scales)  # (members, 1, fan_in)
        self.output_scales = nn.Parameter(torch.ones(n_members, 1, width))
        self.weight = nn.Parameter(uniform(fan_in**-0.5, fan_in, width, generator=generator))
        self.bias = nn.Parameter(uniform(fan_in**-0.5, width, generator=generator).repeat(n_members, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, (x * self.input_scales) @ self.weight, self.output_scales)


class Embedding(nn.Module):
    """The authors' piecewise-linear embeddings of the leading columns. `numbers` are those of the training rows."""

    def __init__(self, params: Mapping[str, Any], numbers: np.ndarray, generator: torch.Generator) -> None:
        from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins

        super().__init__()
        self.n_numbers, self.width = numbers.shape[1], params["d_embedding"]
        values = torch.from_numpy(numbers).clone()
        is_flat = values.amin(dim=0) == values.amax(dim=0)  # differences far below the noise have vanished
        values[0, is_flat] += 1
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):  # it warns of single bins
            torch.default_generator.manual_seed(generator.initial_seed())  # it takes no generator
            bins = compute_bins(
                values.repeat(2, 1) if len(values) < 3 else values,
                min(params["num_emb_n_bins"], max(2, len(values) - 1)),
            )
            self.pieces = PiecewiseLinearEmbeddings(bins, self.width, activation=False, version="B")

    def forward(self, values: Tensor) -> Tensor:
        numbers, others = values[..., : self.n_numbers], values[..., self.n_numbers :]
        embedded = self.pieces(numbers.flatten(0, -2)).reshape(*values.shape[:-1], -1)
        return torch.cat([embedded, others], dim=-1)


class TabM(Network):
    def __init__(
        self,
        params: Mapping[str, Any],
        widths: Sequence[int],
        n_outputs: int,
        generator: torch.Generator,
        embedding: Embedding | None = None,
    ) -> None:
        super().__init__()
        self._params, self.n_members = params, params["tabm_k"]
        k, width = self.n_members, params["d_block"]
        self.embedding = embedding
        if embedding:  # the authors start the scales of embeddings from a normal distribution
            widths = [embedding.width] * embedding.n_numbers + list(widths[embedding.n_numbers :])
            first = torch.randn(k, 1, len(widths), generator=generator)
        else:
            first = 2.0 * torch.randint(2, (k, 1, len(widths)), generator=generator) - 1
        scales = [first.repeat_interleave(torch.tensor(widths), dim=2)]
        scales += [torch.ones(k, 1, width) for _ in range(params["n_blocks"] - 1)]
        self.layers = nn.ModuleList(SharedLayer(input_scales, width, generator) for input_scales in scales)
        self.head_weight = nn.Parameter(uniform(width**-0.5, k, width, n_outputs, generator=generator))
        self.head_bias = nn.Parameter(uniform(width**-0.5, k, 1, n_outputs, generator=generator))

    def forward(self, values: Tensor, codes: Tensor, dropout: Dropout | None = None) -> Tensor:
        x = self.embedding(values) if self.embedding else values
        for layer in self.layers:
            x = activate("relu", layer(x), dropout=dropout)
        return torch.baddbmm(self.head_bias, x, self.head_weight)

    def rates(self, progress: float) -> Rates:
        return Rates(self._params["lr"], self._params["weight_decay"], self._params["dropout"])

    def is_exhausted(self, epoch: int, best_epoch: int) -> bool:
        return epoch - best_epoch > self._params["patience"]
