"""Live input: standard input as a source that Ctrl-C ends cleanly, and the lines printed meanwhile."""

import hashlib
import io
import math
import os
import queue
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast

from earwitness.errors import UsageError
from earwitness.formats.json import item_line, line
from earwitness.settings import Settings
from earwitness.timeline import Event, Filter, Timeline, Utterance

if TYPE_CHECKING:
    from earwitness.captioning.passages import Passage
    from earwitness.detection.frames import Detections

READ_BYTES = 1 << 14
READS_AHEAD = 64
STOP_CHECK_SECONDS = 0.1
STATUS_SECONDS = 60.0
SILENCE_DBFS = -120.0


class LiveLog:
    """Prints the JSON lines of live input. Use it in a `with` block, with its methods as the hooks."""

    def __init__(self, settings: Settings) -> None:
        recorded_at, timezone = settings.recorded_at, settings.timezone
        self._clock = Timeline(source="", duration=0, recorded_at=recorded_at, timezone=timezone)
        self._filter = Filter.of(settings.only, settings.ignore)
        self._open: set[tuple[str, float]] = set()
        self._reported_until = self._heard_until = settings.start
        self._energy = self._seconds = 0.0
        self._lock, self._is_over = threading.RLock(), False
        self._woken = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._is_over = True
        self._woken.set()
        if not error:
            self._status(ended=True)

    def on_detections(self, state: "Detections") -> None:
        """Prints an onset for each new event, and a status after each minute of sound."""
        for event in sorted((*state.closed, *state.open), key=lambda event: event.start):
            if event.key not in self._open:
                fields = event.model_dump(include={"label", "start", "confidence"})
                self._print(line("onset", fields, self._clock))
        self._open = {event.key for event in state.open}
        if not state.frames:
            return
        with self._lock:
            for powers in (powers for block in state.frames.audio for powers in block.powers):
                seconds = powers.edges[1:] - powers.edges[:-1]
                self._energy += float((powers.values @ seconds).max())
                self._seconds += float(seconds.sum())
            self._heard_until = state.frames.end
        if self._heard_until // STATUS_SECONDS > self._reported_until // STATUS_SECONDS:
            self._status()
            self._woken.set()

    def on_result(self, item: "Event | Utterance | Passage") -> None:
        self._print(item_line(item, self._clock))

    def _watch(self) -> None:
        """Prints statuses by the wall clock while the source stalls, and sends no sound to count by."""
        with suppress(OSError):
            while not self._is_over:
                if not self._woken.wait(STATUS_SECONDS * 1.1):
                    self._status()
                self._woken.clear()

    def _status(self, ended: bool = False) -> None:
        with self._lock:
            start, end = round(self._reported_until, 3), round(self._heard_until, 3)
            power = self._seconds and max(self._energy / self._seconds, 10 ** (SILENCE_DBFS / 10))
            fields: dict[str, Any] = {"start": start, "end": end, "seconds": round(end - start, 3)}
            fields["level_dbfs"] = round(10 * math.log10(power), 1) if power else None
            fields["sounding"] = [] if ended else sorted(label for label, _ in self._open)
            fields |= {"filter": self._filter and self._filter.model_dump(), "ended": ended}
            fields["timezone"] = self._clock.timezone
            self._print(line("status", fields, self._clock))
            self._reported_until, self._energy, self._seconds = self._heard_until, 0.0, 0.0

    def _print(self, text: str) -> None:
        with self._lock:
            print(text, end="", flush=True)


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

    def read(self, size: int = READ_BYTES) -> bytes:
        while not self._unread and not (self.stopped and self._arrived.empty()):
            with suppress(queue.Empty):
                self._unread = self._arrived.get(timeout=STOP_CHECK_SECONDS)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


@contextmanager
def standard_input() -> Iterator[BinaryIO]:
    """On a pipe, the first Ctrl-C or SIGTERM ends the input, so open events close. A second ends the run."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("nothing is piped in: try arecord -f S16_LE -r 16000 | earwitness describe -")
    file = sys.stdin.buffer
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # on Windows, a pipe claims to be seekable
        yield file
        return
    stream = _Drained(0)

    def stop(*_: object) -> None:
        stream.stopped = True
        handlers.close()

    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, stop))
        yield cast(BinaryIO, stream)
