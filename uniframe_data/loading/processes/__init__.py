"""Worker processes that read a Loader's batches.

Each is a new interpreter, so it is safe beside CUDA, jax and threads, and the user's script needs no main guard. In the
trainer, a `WorkerPool` describes the data and shares out the batches of each `EpochInWorkers` among `Worker`s, each of
which keeps a `Process` running. In that process, `serve` reads them into an `Arena` that the trainer maps.
"""

from ._pool import WorkerPool

__all__ = ["WorkerPool"]
