"""A GRU learns to recall an earlier observation, from slices with stored states and burn-in, as in R2D2."""

import argparse

import numpy as np
import torch
from torch import nn

import uniframe_data as ud

DELAY = 3
BURN_IN = 4
HIDDEN = 32


def fill(buffer: ud.ReplayBuffer, rng: np.random.Generator) -> None:
    """Some episodes are shorter than a slice."""
    for length in rng.integers(8, 60, 200):
        obs = rng.choice(np.float32([-1, 1]), (length, 1))
        answer = np.concatenate([np.zeros((DELAY, 1), np.float32), obs[:-DELAY]])
        state = np.zeros((length, HIDDEN), np.float32)
        buffer.extend(obs=obs, answer=answer, state=state, terminated=np.arange(length) == length - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=500)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    memory = nn.GRU(1, HIDDEN, batch_first=True)
    head = nn.Linear(HIDDEN, 1)
    optimizer = torch.optim.Adam([*memory.parameters(), *head.parameters()], 1e-2)

    buffer = ud.ReplayBuffer(20_000, backend="torch", seed=0, sampler=ud.SliceSampler(12, pad=True, burn_in=BURN_IN))
    fill(buffer, np.random.default_rng(0))
    for update in range(options.updates):
        rows = buffer.sample(32)
        with torch.no_grad():  # The stored state is stale, so the first steps only bring it up to date.
            _, warm = memory(rows["obs"][:, :BURN_IN], rows["state"][None, :, 0].contiguous())
        states, _ = memory(rows["obs"][:, BURN_IN:], warm)
        errors = (head(states) - rows["answer"][:, BURN_IN:]) ** 2
        loss = errors[~rows["is_pad"][:, BURN_IN:]].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        # A step stores the state from before its observation.
        buffer.update(rows["index"][:, BURN_IN:], state=torch.cat([warm[0, :, None], states[:, :-1]], 1).detach())
        if update % 50 == 0:
            print(f"update {update}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
