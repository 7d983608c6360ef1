"""A bare video file: one episode, under the key `video`."""

from pathlib import Path

from .._errors import naming_key
from ..files._source import SourceFile
from ..storages import DictStorage, VideoStorage
from ..storages.video._frames import index_of
from ..storages.video._headers import is_video
from ..storages.video._storage import whole_clip
from ._base import Contents, Format, OpenRequest


def _detect(path: Path) -> bool:
    return path.is_file() and is_video(SourceFile.at(path).read(0, 12))


def _open(request: OpenRequest) -> Contents:
    request.choose_keys([("video",)])
    with naming_key("video"):
        clip = whole_clip(SourceFile.at(request.path))
        clips = [clip for _ in request.choose_episodes(1)]
        storage = DictStorage({"video": VideoStorage(clips, request.video_size, request.hwaccel)})
    return Contents(storage, [clip.length for clip in clips], metadata={"fps": index_of(clip.file).fps})


FORMAT = Format("video", _detect, _open)
