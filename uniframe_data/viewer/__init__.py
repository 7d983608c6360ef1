"""A look at a dataset: a page in the browser, and a film of an episode. It uses `batches` and `convert`."""

from ._film import write_film
from ._viewer import Viewer

__all__ = ["Viewer", "write_film"]
