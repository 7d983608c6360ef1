"""What the algorithm that is making a buffer knows, but passes only to Stable-Baselines3's own classes."""

import inspect
import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack


def calling_algorithm() -> Any:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_setup_model" and isinstance(frame.f_locals.get("self"), OffPolicyAlgorithm):
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def choose_gamma(given: float | None, n_steps: int, algorithm: Any) -> float:
    own = None if algorithm is None else algorithm.gamma
    if given is None:
        return 0.99 if own is None else own
    if n_steps > 1 and own is not None and own != given:
        warnings.warn(f"n-step targets use the buffer's gamma={given}, not the algorithm's gamma={own}", stacklevel=3)
    return given


def frames_stacked_by(env: Any) -> int:
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecFrameStack):
            return env.stacked_obs.n_stack
        env = env.venv
    return 1


class EnvReward:
    """The `compute_reward` of a goal env. The env is not saved with the buffer."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __call__(self, achieved: Any, desired: Any) -> Any:
        if self.env is None:
            raise ValueError("hindsight needs the env's compute_reward; call replay_buffer.set_env(env)")
        infos = np.array([{} for _ in achieved])
        return np.asarray(self.env.env_method("compute_reward", achieved, desired, infos, indices=[0])[0], np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvReward, (None,)
