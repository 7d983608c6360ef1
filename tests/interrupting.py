"""Interrupts a call at every line of uniframe's source in turn, as Ctrl-C might.

for interrupt in at_every_line():
    thing = make()
    with interrupt:
        thing.change()
    assert state_of(thing) in (before, after), interrupt
    in_another_thread(thing.change)  # No lock is left held.
"""

import os
import signal
import sys
import threading
from collections import Counter

import uniframe_data
from uniframe_interface.interrupts import _interrupts

SOURCE = os.path.dirname(uniframe_data.__file__) + os.sep


class Interrupt:
    """A block that gets a KeyboardInterrupt at the first place where no earlier block of its series got one.

    A place is a line together with the lines that called it. The block fails unless the interrupt comes out as itself.
    """

    def __init__(self, struck, files, visits, real_signal):
        self._struck = struck
        self._files = files
        self._most_visits = visits
        self._real_signal = real_signal
        self._visits = Counter()
        self._was_in_finalizer = False
        self.place = None  # Stays None in the last block of a series, which runs to its end.
        self.error = None  # Kept with its frames, as a notebook keeps it, so that no clean-up can rely on their end.

    def __repr__(self):
        lines = [f"{file.removeprefix(SOURCE)}:{line}" for file, line in self.place or ()]
        return f"interrupt at {' < '.join(lines)}" if lines else "no interrupt"

    def __enter__(self):
        self._earlier_trace = sys.gettrace()
        self._earlier_hook = sys.unraisablehook
        sys.unraisablehook = self._on_unraisable
        sys.settrace(self._on_call)
        return self

    def __exit__(self, kind, error, traceback):
        sys.settrace(self._earlier_trace)
        sys.unraisablehook = self._earlier_hook
        if self.place is None or self._was_in_finalizer:
            return False
        if kind is not KeyboardInterrupt:
            raise AssertionError(f"the {self} came out as {error!r}") from error
        self.error = error
        return True

    def _on_unraisable(self, event):
        """Python itself drops what is raised in a finalizer."""
        if event.exc_type is KeyboardInterrupt:
            self._was_in_finalizer = True
        else:
            self._earlier_hook(event)

    def _on_call(self, frame, event, argument):
        return self._on_line if frame.f_code.co_filename.startswith(self._files) else None

    def _on_line(self, frame, event, argument):
        if event != "line" or self.place is not None:
            return self._on_line
        place = _place_of(frame)
        self._visits[place] += 1
        visit = self._visits[place]
        if visit > self._most_visits or (place, visit) in self._struck:
            return self._on_line
        self._struck.add((place, visit))
        self.place = place
        if not self._real_signal:
            raise KeyboardInterrupt
        signal.raise_signal(signal.SIGINT)
        return self._on_line


def _place_of(frame):
    lines = []
    while frame is not None:
        if frame.f_code.co_filename.startswith((SOURCE, _interrupts.__file__)):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)


def at_every_line(*files, visits=2, real_signal=False):
    """Yields an `Interrupt` for each place that the block reaches in this thread, and then one that does not strike.

    `files` are the starts of paths in uniframe_data, such as "replay/" or "_threads.py"; by default all count. A line
    in a loop is struck on its first `visits` rounds. With `real_signal`, the process is sent a SIGINT at that line.
    """
    prefixes = tuple(SOURCE + file.replace("/", os.sep) for file in files or [""])
    if not files or {"_interrupts.py", "common/"} & set(files):
        prefixes += (_interrupts.__file__,)
    struck = set()
    while True:
        interrupt = Interrupt(struck, prefixes, visits, real_signal)
        yield interrupt
        if interrupt.place is None:
            break
    if not struck:
        raise AssertionError(f"the block ran no line of {prefixes}")


def in_another_thread(function, *arguments, seconds=60):
    """The result of a call from another thread, which would hang on a re-entrant lock that this one has left held."""
    outcome = {}

    def run():
        try:
            outcome["result"] = function(*arguments)
        except BaseException as error:
            outcome["error"] = error

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise AssertionError(f"{function} hangs")
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]
