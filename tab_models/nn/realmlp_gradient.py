"""RealMLP's gradient on a CPU, where autograd's bookkeeping would take a third of each step.

Each function mirrors a part of `realmlp.py`, and returns its output with the way back: a function that takes the
output's gradient, writes those of the parameters, and returns the input's. A test compares the whole with autograd.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tab_models.nn.kernels import KERNELS
from tab_models.nn.operations import ACTIVATIONS, Dropout

if TYPE_CHECKING:
    from tab_models.nn.realmlp import NumberEmbedding, RealMLP

_Pass = tuple[np.ndarray, Callable[[np.ndarray], Any]]


@torch.no_grad()
@np.errstate(all="ignore")  # a network may diverge
def write_gradient(
    network: RealMLP,
    values: np.ndarray,
    codes: np.ndarray,
    y: np.ndarray,
    row_weights: np.ndarray | None,
    dropout: Dropout,
) -> None:
    """Set the parameters' `grad`, which must be zero, to that of the mean loss on these rows."""
    passes = [_embed(network, values, codes)]
    if network.scale is not None:
        passes.append(_scale(network.scale, passes[-1][0]))
    for layer, mix in zip(network.layers, network.mixes_by_layer, strict=True):
        passes.append(_layer(layer, passes[-1][0]))
        passes.append(_activate(network.act, mix, dropout, passes[-1][0]))
    passes.append(_layer(network.head, passes[-1][0]))
    gradient = _of_loss(passes[-1][0], y, network.label_smoothing)
    if row_weights is not None:
        gradient *= row_weights[:, None]
    for _, back in reversed(passes):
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


def _activate(name: str, mixing: torch.Tensor | None, dropout: Dropout, x: np.ndarray) -> _Pass:
    mix, of_mix = np.ones((2, x.shape[1]), np.float32) if mixing is None else _arrays(mixing)
    arguments = ACTIVATIONS.index(name), x, mix, *dropout.draw()

    def back(gradient: np.ndarray) -> np.ndarray:
        of_x = np.empty_like(x)
        KERNELS.call("activations.backward", *arguments, (gradient, of_x, of_mix))
        return of_x

    out = np.empty_like(x)
    KERNELS.call("activations.forward", *arguments, out)
    return out, back


def _scale(scaling: torch.Tensor, x: np.ndarray) -> _Pass:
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
    KERNELS.call("waves.forward", *arguments, periodic.reshape(-1, n_rows))
    out = weight @ periodic + bias

    def back(gradient: np.ndarray) -> None:
        gradient = np.ascontiguousarray(gradient.T).reshape(out.shape)
        if embedding.kind == "plr":
            gradient = gradient * (out > 0)
        np.matmul(gradient, periodic.transpose(0, 2, 1), out=of_weight)
        gradient.sum(axis=2, keepdims=True, out=of_bias)
        of_periodic = (weight.transpose(0, 2, 1) @ gradient).reshape(-1, n_rows)
        of_frequencies, of_phases = np.empty((2, *phases.shape), np.float32)
        KERNELS.call("waves.backward", *arguments, (of_periodic, of_frequencies, of_phases))
        if embedding.phases is None:  # a cosine and a sine share each frequency
            of_frequencies = np.add(*np.hsplit(of_frequencies, 2))
        else:
            _arrays(embedding.phases)[1][:] = of_phases / (2 * math.pi)
        _arrays(embedding.frequencies)[1][:] = of_frequencies

    return (np.maximum(out, 0) if embedding.kind == "plr" else out).reshape(-1, n_rows).T, back


def _arrays(parameter: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The views are kept with the gradient, and go with it. Making them anew would take longer than their use."""
    gradient = parameter.grad
    kept = vars(gradient)
    if "views" not in kept:
        assert gradient is not None
        kept["views"] = parameter.detach().numpy(), gradient.detach().numpy()
    return kept["views"]
