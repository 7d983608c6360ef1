"""All that differs between the versions of Gymnasium, from 1.0 on."""

import inspect
from typing import Any

import gymnasium as gym

NEXT_STEP = "NextStep"
SAME_STEP = "SameStep"


def discrete(count: int, start: int, dtype: Any) -> gym.spaces.Discrete:
    """In older versions a Discrete is always int64, which holds the same values."""
    has_dtype = "dtype" in inspect.signature(gym.spaces.Discrete.__init__).parameters
    return gym.spaces.Discrete(count, start=start, **({"dtype": dtype} if has_dtype else {}))


def autoreset_mode(env: Any) -> str:
    """The value of a vector env's AutoresetMode."""
    modes = getattr(gym.vector, "AutoresetMode", None)
    if modes is None:  # Version 1.0 has only this mode.
        return NEXT_STEP
    # The attribute first: some releases share one metadata dict among all the envs of a class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise ValueError("the environment does not state its metadata['autoreset_mode']")
    return modes(mode).value
