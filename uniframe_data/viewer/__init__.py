"""A look at a dataset: a page in the browser, and a film of an episode."""

from ._film import write_film
from ._server import Viewer

__all__ = ["Viewer", "write_film"]
