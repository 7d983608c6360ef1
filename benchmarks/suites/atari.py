"""Real Atari frames, compressed without loss: 84x84, a stack of 4, with next_obs."""

import gc
from collections.abc import Iterator

import ale_py
import numpy as np
import psutil
from ale_py import roms
from footage import scratch
from harness import Row, calls, compare
from PIL import Image

import uniframe_data as ud

GAMES, STEPS = ("pong", "breakout", "seaquest", "ms_pacman"), 30_000


def play(game: str) -> dict[str, np.ndarray]:
    """Random play with the usual preprocessing: every fourth frame, the brighter of two, grey, scaled by area."""
    if (path := scratch(f"atari-{game}.npz")).exists():
        return dict(np.load(path))
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator, rng, rows = ale_py.ALEInterface(), np.random.default_rng(0), []
    emulator.loadROM(str(roms.get_rom_path(game)))

    def shrink(*screens: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(np.max(screens, 0)).resize((84, 84), Image.Resampling.BOX))

    obs, actions = shrink(emulator.getScreenGrayscale()), emulator.getMinimalActionSet()
    for action in rng.integers(len(actions), size=STEPS):
        moves = [(emulator.act(actions[action]), n > 1 and emulator.getScreenGrayscale()) for n in range(4)]
        reward, next_obs = np.float32(sum(move[0] for move in moves)), shrink(moves[2][1], moves[3][1])
        rows.append((obs, action, reward, obs := next_obs, emulator.game_over()))
        if emulator.game_over():
            emulator.reset_game()
            obs = shrink(emulator.getScreenGrayscale())
    names = ("obs", "action", "reward", "next_obs", "terminated")
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    return play(game)


def filled(rows: dict[str, np.ndarray], storage: str | None, capacity: int = STEPS) -> ud.ReplayBuffer:
    buffer = ud.ReplayBuffer(capacity, frame_stack=4, storage=storage)
    for _ in range(capacity // STEPS):
        buffer.extend(**rows)
    return buffer


def resident_bytes() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


def run() -> Iterator[Row]:
    kept = []  # Memory that was freed would be used again, and not counted.
    for game in GAMES:
        rows = play(game)
        small, plain = filled(rows, "compressed"), filled(rows, None)
        if not np.array_equal(small[::97]["next_obs"], plain[::97]["next_obs"]):
            raise RuntimeError("the frames differ")
        before = resident_bytes()
        kept.append(filled(rows, "compressed", 10 * STEPS))
        # Growth misses memory that is used again, and `nbytes` what the allocator wastes.
        taken = max(resident_bytes() - before, kept[-1].nbytes) / (10 * STEPS)
        yield Row(f"Bytes for each step, {game}", [taken], "a budget", [500], 1, unit="B")
        for size in (32, 256):
            cost, peer = (calls(lambda b=buffer, n=size: b.sample(n)) for buffer in (small, plain))
            yield compare(f"Sample {size}, {game}, compressed", cost, {"uncompressed": peer}, 1 / 4)
