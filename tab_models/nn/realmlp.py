"""RealMLP-TD and RealMLP-TD-S, from Holzmüller, Grinsztajn and Steinwart, "Better by Default" (NeurIPS 2024).

On a CPU, autograd's bookkeeping would take a third of each step, so the gradient is written out below the network.
Each of those functions mirrors one part, and returns its output with the way back: a function that takes the output's
gradient, writes those of the parameters, and returns the input's. A test compares the whole with autograd.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tab_models.nn.inputs import RobustInputs
from tab_models.nn.network import ACTIVATIONS, KERNELS, Dropout, Group, Network, Rates, Rows, activate, uniform, waves

_N_FREQUENCIES, _NUMBER_WIDTH, _CATEGORY_WIDTH = 16, 4, 8
_N_BIAS_ROWS = 5
_MAX_START_ROWS = 10_000  # enough to set the first weights
_Pass = tuple[np.ndarray, Callable[[np.ndarray], Any]]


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
        """Map (rows, columns) to (rows, columns * width)."""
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
        self._params = params
        self.act, self.label_smoothing = params["act"], params["ls_eps"]
        self.n_numbers = 0 if params["num_emb_type"] == "none" else inputs.n_numbers
        self.first_kept = 0 if params["num_emb_type"] == "pbld" else self.n_numbers  # of the inputs that pass unchanged
        self.numbers = None
        if self.n_numbers:
            self.numbers = NumberEmbedding(params["num_emb_type"], self.n_numbers, params["plr_sigma"], generator)
        sizes = inputs.embedded_sizes
        self.categories = nn.Parameter(torch.randn(sum(sizes), _CATEGORY_WIDTH, generator=generator))
        self.first_codes = nn.Buffer(torch.tensor([0, *sizes]).cumsum(0)[:-1])
        with torch.no_grad():
            values, codes = train
            rows = torch.randperm(len(values), generator=generator)[:_MAX_START_ROWS]
            self._start_layers(self._embed(values[rows], codes[rows]), n_outputs, generator)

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
                weight = torch.randn(x.shape[1], width, generator=generator)
                layer = Layer(weight, torch.randn(width, generator=generator))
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
        if batch.is_cpu:
            _write_gradient(self, rows, batch.numpy()[0], dropout)
        else:
            super().find_gradient(rows, batch, dropout)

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


@torch.no_grad()
@np.errstate(all="ignore")  # a network may diverge
def _write_gradient(network: RealMLP, rows: Rows, batch: np.ndarray, dropout: Dropout) -> None:
    """Set the parameters' `grad`, which must be zero, to that of the mean loss on the rows `batch`."""
    values, codes, y = (part.numpy()[batch] for part in (rows.values, rows.codes, rows.y))
    ways_back = []

    def forward(part: _Pass) -> np.ndarray:
        out, back = part
        ways_back.append(back)
        return out

    x = forward(_embed(network, values, codes))
    if network.scale is not None:
        x = forward(_scale(network.scale, x))
    for layer, mix in zip(network.layers, network.mixes_by_layer, strict=True):
        x = forward(_layer(layer, x))
        x = forward(_activate(network.act, mix, dropout, x))
    gradient = _of_loss(forward(_layer(network.head, x)), y, network.label_smoothing)
    if rows.weights is not None:
        gradient *= rows.weights.numpy()[batch, None]
    for back in reversed(ways_back):
        gradient = back(gradient)


def _of_loss(outputs: np.ndarray, y: np.ndarray, smoothing: float) -> np.ndarray:
    if y.dtype.kind == "f":
        return (outputs - y) * (2 / len(y))
    gradient = torch.from_numpy(outputs).softmax(1).numpy() - smoothing / outputs.shape[1]
    gradient[np.arange(len(y)), y] -= 1 - smoothing
    return gradient / len(y)


def _layer(layer: Any, x: np.ndarray) -> _Pass:
    (weight, of_weight), (bias, of_bias) = _arrays(layer.weight), _arrays(layer.bias)

    def back(gradient: np.ndarray) -> np.ndarray:
        np.matmul(x.T, gradient, out=of_weight)
        np.matmul(np.ones(len(x), np.float32), gradient, out=of_bias)
        return gradient @ weight.T

    out = x @ weight
    out += bias
    return out, back


def _activate(name: str, mixing: Tensor | None, dropout: Dropout, x: np.ndarray) -> _Pass:
    mix, of_mix = np.ones((2, x.shape[1]), np.float32) if mixing is None else _arrays(mixing)
    arguments = ACTIVATIONS.index(name), x, mix, *dropout.draw()

    def back(gradient: np.ndarray) -> np.ndarray:
        of_x = np.empty_like(x)
        KERNELS.call("activate_backward", *arguments, (gradient, of_x, of_mix))
        return of_x

    out = np.empty_like(x)
    KERNELS.call("activate_forward", *arguments, out)
    return out, back


def _scale(scaling: Tensor, x: np.ndarray) -> _Pass:
    scale, of_scale = _arrays(scaling)

    def back(gradient: np.ndarray) -> np.ndarray:
        np.einsum("ij,ij->j", gradient, x, out=of_scale)
        return gradient * scale

    return x * scale, back


def _embed(network: RealMLP, values: np.ndarray, codes: np.ndarray) -> _Pass:
    table, of_table = _arrays(network.categories)
    entries = codes + network.first_codes.numpy()
    parts = [(table[entries].reshape(len(codes), -1), lambda gradient: _add_to_rows(of_table, entries, gradient))]
    if network.numbers:
        parts.append(_embed_numbers(network.numbers, values[:, : network.n_numbers]))

    def back(gradient: np.ndarray) -> None:
        for out, back_of_part in parts:
            back_of_part(gradient[:, : out.shape[1]])
            gradient = gradient[:, out.shape[1] :]

    return np.concatenate([*(out for out, _ in parts), values[:, network.first_kept :]], axis=1), back


def _add_to_rows(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    places = rows[..., None] * table.shape[1] + np.arange(table.shape[1])
    np.add.at(table.ravel(), places.ravel(), values.ravel())  # only its flat form is fast


def _embed_numbers(embedding: NumberEmbedding, numbers: np.ndarray) -> _Pass:
    (weight, of_weight), (bias, of_bias) = _arrays(embedding.weight), _arrays(embedding.bias)
    frequencies, phases = (part.numpy(force=True) for part in embedding.in_turns())
    arguments, n_rows = (np.ascontiguousarray(numbers.T), frequencies, phases), len(numbers)
    periodic = np.empty((*phases.shape, n_rows), np.float32)
    KERNELS.call("waves_forward", *arguments, periodic.reshape(-1, n_rows))
    out = weight @ periodic + bias

    def back(gradient: np.ndarray) -> None:
        gradient = np.ascontiguousarray(gradient.T).reshape(out.shape)
        if embedding.kind == "plr":
            gradient = gradient * (out > 0)
        np.matmul(gradient, periodic.transpose(0, 2, 1), out=of_weight)
        gradient.sum(axis=2, keepdims=True, out=of_bias)
        of_periodic = (weight.transpose(0, 2, 1) @ gradient).reshape(-1, n_rows)
        of_frequencies, of_phases = np.empty((2, *phases.shape), np.float32)
        KERNELS.call("waves_backward", *arguments, (of_periodic, of_frequencies, of_phases))
        if embedding.phases is None:  # a cosine and a sine share each frequency
            of_frequencies = np.add(*np.hsplit(of_frequencies, 2))
        else:
            _arrays(embedding.phases).gradient[:] = of_phases / (2 * math.pi)
        _arrays(embedding.frequencies).gradient[:] = of_frequencies

    return (np.maximum(out, 0) if embedding.kind == "plr" else out).reshape(-1, n_rows).T, back


class _Views(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray


def _arrays(parameter: Tensor) -> _Views:
    """The views are kept with the gradient, and go with it. Making them anew would take longer than their use."""
    gradient = parameter.grad
    kept = vars(gradient)
    if "views" not in kept:
        assert gradient is not None
        kept["views"] = _Views(parameter.detach().numpy(), gradient.detach().numpy())
    return kept["views"]
