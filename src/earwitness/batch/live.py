"""Standard input as a source that is never kept waiting, and that Ctrl-C brings to a clean end."""

import io
import os
import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, cast

READ_BYTES = 1 << 14
READS_AHEAD = 64
STOP_CHECK_SECONDS = 0.1


class _Drained(io.RawIOBase):
    """A pipe that a thread keeps empty: a recorder loses sound if it waits while the models load."""

    def __init__(self, descriptor: int) -> None:
        self.stopped = False
        self._arrived: queue.Queue[bytes] = queue.Queue(READS_AHEAD)
        self._unread = b""
        threading.Thread(target=self._drain, args=(descriptor,), daemon=True).start()

    def _drain(self, descriptor: int) -> None:
        with suppress(OSError):
            while not self.stopped and (data := os.read(descriptor, READ_BYTES)):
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
def interruptible(descriptor: int) -> Iterator[BinaryIO]:
    """The first Ctrl-C or SIGTERM ends the input, so open events close; a second ends the program."""
    stream = _Drained(descriptor)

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
