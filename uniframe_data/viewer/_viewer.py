"""The viewer, which serves its page from a thread."""

import secrets
import threading
from typing import Self

from ..batches import Batch, check_batch
from ..common import need


class Viewer:
    """Serves a page about a Batch at `url`, to this machine only, until it is closed. It needs the extra `view`.

    Episodes have their numbers in the dataset that they are from.

    Args:
        batch: The dataset or view to show.
        port: The port to listen on. 0 takes any that is free.
        title: The title of the page.
        episode: The episode to show first.
        edit: Whether the page can drop and trim the episodes of a native dataset, and correct their tasks. `url` then
            holds the secret that allows this.

    Raises:
        ValueError: If `edit` is true and the Batch is not a native dataset.
        OSError: If the port is taken.

    Examples:
        >>> with ud.Viewer(ud.open_dataset("demo").episode(0)) as viewer:
        ...     print(viewer.url)
        http://127.0.0.1:...
    """

    def __init__(
        self, batch: Batch, port: int = 0, title: str = "Dataset", *, episode: int | None = None, edit: bool = False
    ) -> None:
        # Imported here, since Python's HTTP server takes a tenth of the time of importing everything else.
        from ._content import Session
        from ._server import server_for

        need("plotly", "view")
        token = secrets.token_urlsafe(24)
        self._session = Session(check_batch(batch), title, episode, edit)
        try:
            self._server = server_for(self._session, port, token)
        except BaseException:
            self._session.close()
            raise
        self.url = f"http://127.0.0.1:{self._server.server_port}/" + (f"?token={token}" if edit else "")
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="uniframe-viewer", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stops serving."""
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
