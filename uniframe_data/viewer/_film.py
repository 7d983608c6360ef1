"""An episode's cameras, side by side in an ordinary MP4."""

from ..batches import Batch, camera_paths, encode_film, node_of
from ..common import PathTakenError
from ..files import PathLike, absolute, replacing, writing


def write_film(batch: Batch, episode: int, path: PathLike) -> None:
    """Writes one episode as a video, with its cameras side by side and scaled to the height of the tallest.

    Args:
        batch: The dataset or view.
        episode: The number of the episode in it.
        path: A new file, such as "episode.mp4".

    Raises:
        ValueError: If the Batch has no pictures.
        FileExistsError: If the file is there already.

    Examples:
        >>> ud.write_film(ud.open_dataset("demo"), 3, "episode.mp4")
        >>> len(ud.open_dataset("episode.mp4"))
        30
    """
    chosen = batch.episode(episode)
    target = absolute(path)
    keys = camera_paths(node_of(chosen))
    if not keys or not len(chosen):
        raise ValueError(f"episode {episode} has no frames to film; the keys are {batch.keys()}")
    if target.exists():
        raise PathTakenError("is there already; choose another path", target)
    with writing(target), replacing(target) as file:
        encode_film(node_of(chosen), keys, file)
