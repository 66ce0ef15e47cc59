"""The random bits of a key: Philox4x64-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".

It is NumPy's `Philox`, which draws them on the CPU. Other backends compute the same bits in array code. That code holds
unsigned words in int64, which every backend has, and whose sums and products wrap round in the same way.
"""

from typing import Any

import numpy as np

from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive

LOW_HALF = 2**32 - 1
_ROUNDS = 10
_MULTIPLIERS = (0xD2E7470EE14C6C93 - 2**64, 0xCA5A826395121157 - 2**64)
_KEY_STEPS = (0x9E3779B97F4A7C15 - 2**64, 0xBB67AE8584CAA73B - 2**64)
# Giving NumPy's generator a key costs as much as computing this many blocks in array code, which itself costs as much
# to start as this many keys do.
_BLOCKS_FOR_GENERATOR = 16
_KEYS_FOR_ARRAY_CODE = 96
# Making a generator takes ten times as long as giving it a key. A draw takes one from here, so that threads share none.
_idle_generators: list[tuple[Any, Any]] = []


def high_half(words: Any) -> Any:
    return (words >> 32) & LOW_HALF


def high_product(first: Any, second: Any) -> Any:
    """The upper 64 bits of the product of unsigned words. It takes Tensors too."""
    first_low, first_high, second_low, second_high = (
        first & LOW_HALF,
        high_half(first),
        second & LOW_HALF,
        high_half(second),
    )
    middle = first_high * second_low + high_half(first_low * second_low)
    return first_high * second_high + high_half(middle) + high_half(first_low * second_high + (middle & LOW_HALF))


def _round(_: Any, state: tuple) -> tuple:
    word0, word1, word2, word3, key0, key1 = state
    return (
        *(high_product(word2, _MULTIPLIERS[1]) ^ word1 ^ key0, word2 * _MULTIPLIERS[1]),
        *(high_product(word0, _MULTIPLIERS[0]) ^ word3 ^ key1, word0 * _MULTIPLIERS[0]),
        *(key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]),
    )


def _in_array_code(xp: Any, seeds: Any, stream: int, blocks: int) -> Any:
    zeros = xp.zeros((seeds.shape[0], blocks), dtype=xp.int64, device=device_of(seeds))
    counters = zeros + xp.arange(1, blocks + 1, dtype=xp.int64, device=device_of(seeds))  # NumPy counts from one
    state = (counters, zeros, zeros, zeros, seeds[:, None], xp.full_like(seeds[:, None], stream))
    if library_of(xp) == "jax":
        from jax.lax import fori_loop  # unrolled, XLA would recompute each round for each use of it

        state = fori_loop(0, _ROUNDS, _round, state)
    else:
        for number in range(_ROUNDS):
            state = _round(number, state)
    return xp.reshape(xp.stack(state[:4], axis=-1), (seeds.shape[0], 4 * blocks))


def _by_numpys_generator(keys: np.ndarray, stream: int, blocks: int) -> np.ndarray:
    try:
        generator, state = _idle_generators.pop()
    except IndexError:
        generator = np.random.Philox(0)
        state = generator.state
    rows = []
    for high, low in keys.tolist():
        state["state"]["key"] = (high << 32 | low, stream)
        generator.state = state  # which also rewinds it
        rows.append(generator.random_raw(4 * blocks))
    _idle_generators.append((generator, state))
    return rows[0][None] if len(rows) == 1 else np.stack(rows)


def _random_bits(xp: Any, key: Any, *, count: int, dtype: Any, stream: int) -> Any:
    keys, blocks = key.reshape(-1, 2), -(-count * dtype.itemsize // 32)
    if xp is np and len(keys) and (blocks >= _BLOCKS_FOR_GENERATOR or len(keys) < _KEYS_FOR_ARRAY_CODE):
        words = _by_numpys_generator(keys, stream, blocks)
    else:
        halves = xp.astype(keys, xp.int64)
        words = _in_array_code(xp, (halves[:, 0] << 32) | halves[:, 1], stream, blocks)
    return words.view(dtype)[:, :count].reshape((*key.shape[:-1], count))


# From keys (..., 2) to `count` integers of `dtype` for each. One key has independent bits in each `stream`.
RANDOM_BITS = Primitive("random_bits", _random_bits)
