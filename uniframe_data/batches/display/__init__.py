"""A Batch for people to look at: as text, as a table with thumbnails, and as a film. It uses `nodes`."""

from ._film import encode_film
from ._screen import DEPTH_COLOURS, Screen, camera_paths
from ._table import as_html, as_text

__all__ = ["DEPTH_COLOURS", "Screen", "as_html", "as_text", "camera_paths", "encode_film"]
