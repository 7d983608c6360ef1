"""Worker processes, one for each of a Loader's threads.

Each is a new interpreter, so it is safe beside CUDA, jax and threads, and the user's script needs no main guard.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from uniframe_interface.arrays import Leaves
from uniframe_interface.backends import NUMPY

from ..common import Lock, locked, thread_count
from ._epoch import Epoch

_START = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {} import serve; serve()"


class WorkerTraceback(Exception):
    """Where a worker process raised an error."""


def _portable(error: BaseException) -> tuple[BaseException, str]:
    import cloudpickle

    text = "".join(traceback.format_exception(error))
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return error, text


def serve() -> None:
    import cloudpickle

    requests: Any = sys.stdin.buffer
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a transform prints must not get among the answers.
    described = pickle.load(requests)
    epoch = None
    while requests.peek(1):
        numbers = pickle.load(requests)
        try:
            epoch = epoch or pickle.loads(described)
            answer: Any = [NUMPY.hand_over(leaves) for leaves in epoch.read(numbers)]
        except BaseException as error:
            answer = _portable(error)
        cloudpickle.dump(answer, answers, 5)
        answers.flush()


class Processes:
    """The worker processes of one epoch. Each thread that reads starts one of its own."""

    def __init__(self, epoch: Epoch, count: int, environment: Mapping[str, str]) -> None:
        import cloudpickle

        self._described = cloudpickle.dumps(epoch)
        threads = dict.fromkeys(("UNIFRAME_THREADS", "OMP_NUM_THREADS"), str(max(1, thread_count() // count)))
        self._environment = {**os.environ, **threads, **environment}
        self._by_thread: dict[int, Any] = {}
        self._lock = Lock()
        self._is_closed = False

    def _mine(self) -> Any:
        with self._lock:
            if self._is_closed:
                raise EOFError
            process: Any = self._by_thread.get(threading.get_ident())
            if process is not None:
                return process
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            # In a session of its own it does not get Ctrl-C; it is stopped from here, or ends when this process does.
            command = [sys.executable, "-c", _START.format(__name__)]
            flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # The same on Windows.
            process = subprocess.Popen(
                command, env=self._environment, start_new_session=True, creationflags=flags, **pipes
            )
            self._by_thread[threading.get_ident()] = process
        for message in (sys.path, self._described):
            pickle.dump(message, process.stdin)
        return process

    def read(self, numbers: range) -> Iterator[Leaves]:
        try:
            process = self._mine()
            pickle.dump(numbers, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._by_thread[threading.get_ident()].wait() if threading.get_ident() in self._by_thread else None
            raise RuntimeError(f"a worker process ended with status {status}; was it out of memory?") from None
        if isinstance(answer, tuple):
            raise answer[0] from WorkerTraceback(f"\n{answer[1]}")
        return iter(answer)

    @locked
    def stop(self) -> None:
        self._is_closed = True
        for process in self._by_thread.values():
            process.kill()
            process.wait()

    def close(self) -> None:
        """Once no thread uses the pipes."""
        for process in self._by_thread.values():
            process.stdout.close()
            process.stdin.raw.close()
