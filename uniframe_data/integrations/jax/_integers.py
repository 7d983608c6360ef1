"""Random integers from one run of the generator. `jax.random.randint` takes three, which is most of a sample's time."""

from typing import Any

import jax
import jax.numpy as jnp


def _high_word(first: Any, second: Any) -> Any:
    """The upper 32 bits of a product of uint32, from their halves."""
    low = (first & 0xFFFF) * (second & 0xFFFF)
    middle = (first >> 16) * (second & 0xFFFF) + (low >> 16)
    other = (first & 0xFFFF) * (second >> 16) + (middle & 0xFFFF)
    return (first >> 16) * (second >> 16) + (middle >> 16) + (other >> 16)


def integers_below(stop: Any, key: Any, count: int) -> Any:
    """`stop` times a fraction of 64 random bits, rounded down. With 32 bits, some values would be more likely."""
    high, low = jax.random.bits(key, (2, count), jnp.uint32)
    stop = jnp.asarray(stop, jnp.uint32)
    from_low = _high_word(low, stop)
    carries = high * stop + from_low < from_low
    return (_high_word(high, stop) + carries).astype(jnp.int32)
