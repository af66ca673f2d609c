"""Processes for native code that may hang or crash.

Unlike those of multiprocessing, they do not import the user's script, so they need no `__main__` guard and stay free
of torch. Each can be killed alone, with the programs that it started, and none outlives its parent.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from pipelines.errors import Interrupted

PULSE_SEC = 0.25
START_SEC = 120  # imports can be slow on a shared file system
MAIN = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"


class Worker:
    """Calls picklable functions in a process of its own, one at a time."""

    def __init__(self, stall_sec: float | None = None, descriptors: Sequence[int] = ()) -> None:
        self.stall_sec = stall_sec
        self.deadline_sec: float | None = START_SEC
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", MAIN, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *descriptors],
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C then reaches only the parent, which cleans up
            )

    def call[Result](
        self, function: Callable[..., Result], *arguments: Any, on_progress: Callable[[float], None] | None = None
    ) -> Result:
        """Return or raise what the function does. A crash or stall raises Interrupted, and ends the worker."""
        *_, result = self._answers(function, arguments, on_progress)
        return result

    def items(self, function: Callable[..., None], *arguments: Any) -> Generator[Any, None, None]:
        """What the function hands to `emit`, as it comes. The worker waits while its items are not taken."""
        yield from (item for item in self._answers(function, arguments, None) if item is not None)

    def _answers(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], on_progress: Callable[[float], None] | None
    ) -> Iterator[Any]:
        """The function's items, and then its result."""
        try:
            self.connection.send((function, arguments))
            while True:
                if not self.connection.poll(self.deadline_sec):
                    self.kill()
                    raise Interrupted(f"the decoder made no progress for {self.deadline_sec:g} s")
                kind, value = self.connection.recv()
                if kind not in ("progress", "item"):
                    break
                self.deadline_sec = self.stall_sec and self.stall_sec + PULSE_SEC
                if kind == "item":
                    yield value
                elif on_progress:
                    on_progress(value)
        except (EOFError, ConnectionError):
            self.kill()
            status = self.process.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Interrupted(f"the decoder crashed ({cause})") from None
        if kind == "error":
            raise value
        yield value

    @property
    def alive(self) -> bool:
        return self.process.returncode is None

    def kill(self) -> None:
        if self.alive:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def close(self) -> None:
        self.kill()
        self.connection.close()


class _Pulse:
    """What a worker's task is doing, as the thread that reports to the parent sees it."""

    busy = False
    watched = False
    moved = False
    progress = 0.0
    connection: Connection
    sending = threading.Lock()


def emit(item: object) -> None:
    """Hand the parent an item of `Worker.items`."""
    with _Pulse.sending:
        _Pulse.connection.send(("item", item))


def heartbeat(progress: float | None = None) -> None:
    """Say that watched work is moving, and optionally what share of the task is done."""
    _Pulse.moved = True
    if progress is not None:
        _Pulse.progress = progress


@contextmanager
def watched() -> Iterator[None]:
    """Work that counts as stalled without heartbeats. Outside it, a worker may wait for a lock or a slow disk."""
    _Pulse.watched = _Pulse.moved = True
    try:
        yield
    finally:
        _Pulse.watched = False


def serve(descriptor: int, parent: int) -> None:
    connection, sending = Connection(descriptor), _Pulse.sending
    _Pulse.connection = connection
    # A scheduler signals every process of a job, and the trainer needs its batch to reach the step that it saves.
    signal.signal(signal.SIGTERM, lambda number, frame: None)

    def report() -> None:
        while os.getppid() == parent:
            with sending, suppress(ConnectionError):
                if _Pulse.busy and (_Pulse.moved or not _Pulse.watched):
                    _Pulse.moved = False
                    connection.send(("progress", _Pulse.progress))
            time.sleep(PULSE_SEC)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=report, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            connection.send(("progress", 0.0))
            _Pulse.busy, _Pulse.progress = True, 0.0
            try:
                reply = "result", function(*arguments)
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = "error", error
            with sending:
                _Pulse.busy = False
                connection.send(reply)
    os.killpg(0, signal.SIGKILL)
