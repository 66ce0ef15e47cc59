"""One layer of an RNN, a GRU or an LSTM, in one direction, as a `scan`."""

from typing import Any

import jax
import jax.numpy as jnp

from interop.modules.translate.ops.table import Array, cast, widened
from interop.modules.translate.sharding import varying_alike


def recurrent(cell: str, has_biases: bool, is_reversed: bool, x: Array, *arrays: Array) -> tuple[Array, ...]:
    """Each step's output, and the last state. `arrays` are the first state, and the weights in torch's order."""
    dtype, count = x.dtype, 2 if cell == "lstm" else 1
    x, *rest = varying_alike([widened(array) for array in (x, *arrays)])
    state, (input_weight, hidden_weight, *others) = rest[:count], rest[count:]
    input_bias, hidden_bias = others[:2] if has_biases else (0, 0)
    projection = others[2:] if has_biases else others

    def step(state: list[Array], from_input: Array) -> tuple[list[Array], Array]:
        from_hidden = state[0] @ hidden_weight.T + hidden_bias
        hidden, *memory = _CELLS[cell](from_input, from_hidden, *state)
        hidden = hidden @ projection[0].T if projection else hidden
        return [hidden, *memory], hidden

    state, outputs = jax.lax.scan(step, state, x @ input_weight.T + input_bias, reverse=is_reversed)
    return tuple(cast(result, dtype) for result in (outputs, *state))


def _lstm(from_input: Array, from_hidden: Array, hidden: Array, memory: Array) -> list[Array]:
    admit, forget, candidate, emit = jnp.split(from_input + from_hidden, 4, -1)
    memory = jax.nn.sigmoid(forget) * memory + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return [jax.nn.sigmoid(emit) * jnp.tanh(memory), memory]


def _gru(from_input: Array, from_hidden: Array, hidden: Array) -> list[Array]:
    inputs, hiddens = jnp.split(from_input, 3, -1), jnp.split(from_hidden, 3, -1)
    reset, update = jax.nn.sigmoid(inputs[0] + hiddens[0]), jax.nn.sigmoid(inputs[1] + hiddens[1])
    candidate = jnp.tanh(inputs[2] + reset * hiddens[2])
    return [candidate + update * (hidden - candidate)]


_CELLS: dict[str, Any] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda from_input, from_hidden, _: [jnp.tanh(from_input + from_hidden)],
    "relu": lambda from_input, from_hidden, _: [jax.nn.relu(from_input + from_hidden)],
}
