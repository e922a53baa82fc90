"""Running a generator on a thread of its own, a bounded way ahead of its reader."""

import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from typing import TypeVar

T = TypeVar("T")
_END = object()


def read_ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items and the same exception. From the first item on, the thread closes `items`."""
    ready: queue.Queue = queue.Queue(depth)
    unwanted = threading.Event()

    def produce() -> None:
        last = _END
        try:
            with closing(items):
                for item in items:
                    ready.put(item)
                    if unwanted.is_set():
                        return
        except BaseException as error:
            last = error
        if not unwanted.is_set():
            ready.put(last)

    thread = threading.Thread(target=produce, name="read ahead", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        unwanted.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # room for the one item that the thread may be waiting to put
        thread.join(timeout=1)  # it may be waiting on a pipe that never speaks again
