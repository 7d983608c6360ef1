"""A view of your own. It works over a dataset and over a live replay buffer, and under every other view."""

import numpy as np

import uniframe_data as ud


class EveryNth(ud.View):
    """Every `stride`-th step of each episode, from its first."""

    def __init__(self, parent, stride):
        super().__init__(parent)
        self.stride = stride
        if self.metadata.get("fps"):
            self.metadata["fps"] /= stride

    def choose_episodes(self, lengths):
        return np.arange(len(lengths)), (lengths + self.stride - 1) // self.stride

    def choose_steps(self, steps, episodes, lengths):
        return steps * self.stride


if __name__ == "__main__":
    dataset = ud.from_arrays({"step": np.arange(12)}, episode_lengths=[5, 7])
    print(ud.FrameStackBatch(EveryNth(dataset, 2), 2)[:]["step"])
