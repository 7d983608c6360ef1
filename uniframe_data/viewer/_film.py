"""An episode's cameras, side by side in an ordinary MP4."""

from fractions import Fraction

import numpy as np

from uniframe_interface.transforms import resize

from ..batches import Batch
from ..common import PathTakenError, spans
from ..files import PathLike, absolute, replacing, writing
from ._frames import as_rgb, cameras, read_key

_DEFAULT_FPS = 30
_BT709 = 1


def write_film(batch: Batch, episode: int, path: PathLike) -> None:
    """Writes one episode to the new file `path`, with every camera scaled to the height of the tallest."""
    import av

    chosen = batch.episode(episode)
    target = absolute(path)
    keys = cameras(chosen)
    if not keys or not len(chosen):
        raise ValueError(f"episode {episode} has no frames to film; the keys are {batch.keys()}")
    if target.exists():
        raise PathTakenError("is there already; choose another path", target)
    shapes = [batch.space.leaves[key].shape for key in keys]
    height = -(-max(shape[0] for shape in shapes) // 2) * 2
    sizes = [(height, max(1, round(shape[1] * height / shape[0] / 2)) * 2) for shape in shapes]
    with writing(target), replacing(target) as file, av.open(file, "w", "mp4") as container:
        rate = Fraction(batch.metadata.get("fps") or _DEFAULT_FPS).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options={"crf": "18", "preset": "veryfast"})
        stream.codec_context.height = height
        stream.codec_context.width = sum(width for _, width in sizes)
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.colorspace = _BT709
        for rows in spans(0, len(chosen), chosen.select(*keys).space):
            shown = (np.stack(list(map(as_rgb, read_key(chosen, key, rows)))) for key in keys)
            for pixels in np.concatenate([resize(*pair, nearest=False) for pair in zip(shown, sizes, strict=True)], 2):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p", dst_colorspace="ITU709")
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
