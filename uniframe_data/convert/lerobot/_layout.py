"""Where the files of a v3.0 dataset go."""

CHUNK_SIZE = 1000
FILE_MEGABYTES = {"data": 100, "video": 200}
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def place(number: int) -> dict[str, int]:
    return {"chunk_index": number // CHUNK_SIZE, "file_index": number % CHUNK_SIZE}


def video_path(key: str, number: int) -> str:
    return VIDEO_PATH.format(video_key=key, **place(number))
