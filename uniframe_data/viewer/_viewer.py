"""The viewer, which serves its page from a thread."""

import threading
from typing import Self

from ..batches import Batch, check_batch
from ..common import need


class Viewer:
    """Serves a page about `batch` at `url`, to this machine only, until it is closed. Port 0 takes any that is free."""

    def __init__(self, batch: Batch, port: int = 0, title: str = "Dataset") -> None:
        # Imported here, since Python's HTTP server takes a tenth of the time of importing everything else.
        from ._content import PageContent
        from ._server import server_for

        need("plotly", "view")
        self._server = server_for(PageContent(check_batch(batch), title), port)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="uniframe-viewer", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stops serving."""
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
