"""The names under which people usually store each part of a step."""

OBSERVATION = ("obs", "observation", "observations")
NEXT_OBSERVATION = ("next_obs", "next_observation", "next_observations", "obs2", "obs_next")
ACTION = ("action", "actions", "acts", "act")
REWARD = ("reward", "rewards", "next.reward", "rews", "rew")

TERMINATED = ("terminated", "terminations", "terminals", "terminal", "is_terminal", "terminateds", "termination")
TRUNCATED = ("truncated", "truncations", "timeouts", "next.truncated", "timeout", "truncateds", "truncation")
DONE = ("dones", "done", "next.done", "is_done", "dones_float")  # Terminated or truncated.

# Each of these marks every episode, however it ended.
LAST_STEP = ("episode_terminals", "is_last", "episode_ends", "episode_end", "end_of_episode")
FIRST_STEP = ("episode_starts", "episode_start", "is_first", "is_init", "first", "firsts")
_EPISODE = ("episode", "ep", "traj", "trajectory")


def _of_episodes(*endings: str) -> tuple[str, ...]:
    return tuple(f"{episode}_{ending}" for episode in _EPISODE for ending in endings)


EPISODE_ID = ("episode", "episodes", *_of_episodes("id", "ids", "idx", "index", "indices", "num", "number"))
LENGTHS = ("lengths", "lens", "length", *_of_episodes("lengths", "length", "lens", "len"))
OFFSETS = (
    *("indices", "offsets", "boundaries", "starts", "ends", "start_indices", "end_indices"),
    *_of_episodes("offsets", "offset", "boundaries", "starts", "start", "ends", "end", "indices", "idx", "index"),
    *_of_episodes("start_indices", "end_indices", "start_idx", "end_idx"),
)
STEP_COUNTER = ("step", "steps", "timestep", "timesteps", "step_count", "step_index", "frame_index", "episode_step")
