"""An episode's cameras, side by side in an ordinary MP4."""

from ..batches import Batch, camera_paths, encode_film, node_of
from ..common import PathTakenError
from ..files import PathLike, absolute, replacing, writing


def write_film(batch: Batch, episode: int, path: PathLike) -> None:
    """Writes one episode to the new file `path`, with every camera scaled to the height of the tallest."""
    chosen = batch.episode(episode)
    target = absolute(path)
    keys = camera_paths(node_of(chosen))
    if not keys or not len(chosen):
        raise ValueError(f"episode {episode} has no frames to film; the keys are {batch.keys()}")
    if target.exists():
        raise PathTakenError("is there already; choose another path", target)
    with writing(target), replacing(target) as file:
        encode_film(node_of(chosen), keys, file)
