"""Standard input as a source that is never kept waiting, and that Ctrl-C brings to a clean end."""

import hashlib
import io
import os
import queue
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, cast

from earwitness.errors import UsageError

READ_BYTES = 1 << 14
READS_AHEAD = 64
STOP_CHECK_SECONDS = 0.1


class _Drained(io.RawIOBase):
    """A pipe that a thread keeps empty: a recorder loses sound if it waits while the models load."""

    def __init__(self, descriptor: int) -> None:
        self.stopped = False
        self.contents = hashlib.sha256()
        self._arrived: queue.Queue[bytes] = queue.Queue(READS_AHEAD)
        self._unread = b""
        threading.Thread(target=self._drain, args=(descriptor,), daemon=True).start()

    def _drain(self, descriptor: int) -> None:
        with suppress(OSError):
            while not self.stopped and (data := os.read(descriptor, READ_BYTES)):
                self.contents.update(data)
                self._arrived.put(data)
        self.stopped = True

    def readable(self) -> bool:
        return True

    def read(self, size: int = READ_BYTES) -> bytes:
        while not self._unread and not (self.stopped and self._arrived.empty()):
            with suppress(queue.Empty):
                self._unread = self._arrived.get(timeout=STOP_CHECK_SECONDS)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


@contextmanager
def standard_input() -> Iterator[BinaryIO]:
    """On a pipe, the first Ctrl-C or SIGTERM ends the input, so open events close.

    A second ends the program.
    """
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("nothing is piped in: try arecord -f S16_LE -r 16000 | earwitness describe -")
    file = sys.stdin.buffer
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # on Windows, a pipe claims to be seekable
        yield file
        return
    stream = _Drained(0)

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        stream.stopped = True
        restore()

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in handlers:
        signal.signal(number, stop)
    try:
        yield cast(BinaryIO, stream)
    finally:
        restore()
