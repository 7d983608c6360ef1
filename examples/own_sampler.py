"""A sampler of your own, with a state and weights. It also serves as the base of slices."""

import numpy as np

import uniframe_data as ud


class LeastSeenSampler(ud.Sampler):
    """Favours the steps that have been drawn least often. `weight` corrects for that."""

    extra_keys = ("weight",)

    def draw_from(self, timeline, state, count, rng):
        ids = np.array(timeline.ids)
        slots = ids % timeline.capacity
        seen = state.setdefault("seen", np.zeros(timeline.capacity))
        is_new = ids >= state.get("next_id", 0)
        seen[slots[is_new]] = 0  # A new step takes the slot of one that was evicted.
        state["next_id"] = timeline.ids.stop

        chances = 1 / (1 + seen[slots])
        chosen = rng.choice(len(ids), count, p=chances / chances.sum())
        np.add.at(seen, slots[chosen], 1)
        weights = 1 / chances[chosen]
        return ud.Draw(ids[chosen], {"weight": weights / weights.max()})


if __name__ == "__main__":
    buffer = ud.ReplayBuffer(100, sampler=ud.SliceSampler(4, base=LeastSeenSampler()), seed=0)
    buffer.extend(step=np.arange(30), terminated=np.arange(30) % 10 == 9)
    rows = buffer.sample(3)
    print(rows["step"], rows["weight"])
