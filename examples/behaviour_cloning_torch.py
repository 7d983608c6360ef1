"""Behaviour cloning in torch: two frames of history in, 16 actions out."""

import itertools

import torch
from torch import nn
from windows import HISTORY, SIDE, parse_arguments, report, size_of, training_windows

import uniframe_data as ud


class Policy(nn.Module):
    def __init__(self, windows: ud.Batch) -> None:
        super().__init__()
        self.has_cameras, self.chunk = "cameras" in windows.keys(), windows.space["action"].shape
        self.eye = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 8, 4, 4), nn.Flatten())
        pictures = size_of(windows, "cameras") // (SIDE * SIDE * 3)
        inputs = size_of(windows, "state") + pictures * 8 * (SIDE // 32) ** 2
        self.head = nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, size_of(windows, "action")))

    def forward(self, rows: dict[str, torch.Tensor]) -> torch.Tensor:
        features = [rows["state"].flatten(1)]
        if self.has_cameras:
            pictures = rows["cameras"].reshape(-1, SIDE, SIDE, 3).permute(0, 3, 1, 2) / 255
            features.append(self.eye(pictures).reshape(len(rows["state"]), len(HISTORY), -1).flatten(1))
        return self.head(torch.cat(features, 1)).unflatten(1, self.chunk)


def main() -> None:
    options, device = parse_arguments(__doc__), "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    windows = training_windows(options.path).to("torch", device)
    policy = Policy(windows).to(device)
    optimizer, losses = torch.optim.Adam(policy.parameters(), 1e-3), []

    epochs = itertools.chain.from_iterable(itertools.repeat(ud.Loader(windows, options.batch_size)))
    for step, rows in zip(range(options.steps), epochs, strict=False):
        loss = (policy(rows) - rows["action"]).square()[~rows["is_pad"]["action"]].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        report(step, losses)


if __name__ == "__main__":
    main()
