"""A look at a dataset: a page in the browser, and a film of an episode.

`_server` serves the files in `page/`, and what `_content` says with `_listing` and `_plots`. It uses `checks`,
`editing` and what those use.
"""

from ._film import write_film
from ._viewer import Viewer

__all__ = ["Viewer", "write_film"]
