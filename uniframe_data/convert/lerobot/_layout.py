"""Where the files of a v3.0 and of a v2.1 dataset go."""

CHUNK_SIZE = 1000
FILE_MEGABYTES = {"data": 100, "video": 200}
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
V2_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def place(number: int) -> dict[str, int]:
    return {"chunk_index": number // CHUNK_SIZE, "file_index": number % CHUNK_SIZE}


def _v2_place(episode: int) -> dict[str, int]:
    return {"episode_chunk": episode // CHUNK_SIZE, "episode_index": episode}


def data_path(number: int, is_v3: bool) -> str:
    """In v2.1, a file's number is that of its episode."""
    return DATA_PATH.format(**place(number)) if is_v3 else V2_DATA_PATH.format(**_v2_place(number))


def video_path(key: str, number: int, is_v3: bool) -> str:
    if is_v3:
        return VIDEO_PATH.format(video_key=key, **place(number))
    return V2_VIDEO_PATH.format(video_key=key, **_v2_place(number))
