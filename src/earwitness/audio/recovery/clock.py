"""When each frame of a track plays, where timestamps have gaps, restart, or come in bursts."""

import math
from collections import deque
from collections.abc import Iterator

import av

from earwitness.audio.pieces import Cutter

JITTER_SECONDS = 0.1
# Network cameras stamp packets as they arrive, in bursts. A jump is real if it lasts this long.
LONGEST_BURST_SECONDS = 5.0
LONGEST_OVERLAP_SECONDS = 1.0
LONGEST_GAP_SECONDS = 12 * 3600
MISSING = "Audio is damaged or missing {}; the gap is taken as silence."
JUMP = "The timestamps jump {}; the audio is taken to run on unbroken."
OVERLAP = "The timestamps go back {}; the audio that overlaps is dropped."


class Faults:
    """Collects one warning for each type of fault. Faults within a second of each other count as one."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[float, float, int]] = {}

    def note(self, fault: str, time: float) -> None:
        first, last, count = self._places.get(fault, (time, -math.inf, 0))
        self._places[fault] = first, time, count + (time - last >= 1)

    def warnings(self) -> Iterator[str]:
        for fault, (first, _, count) in self._places.items():
            more = f" and in {count - 1} later place{'s' * (count > 2)}" if count > 1 else ""
            yield fault.format(f"at {first:.1f} s{more}")


class Clock:
    """Passes the decoded frames of one track to a `cutter`, each at its time in the recording.

    A frame begins exactly where the last one ended, unless its timestamp shows a break. The timestamp
    `origin` is the cutter's present time, and one after `last_stamp` is past the file's end.
    """

    def __init__(self, cutter: Cutter, faults: Faults, origin: float, last_stamp: float) -> None:
        self.cutter, self._faults, self._last_stamp = cutter, faults, last_stamp
        self._received, self._has_bursts = 0.0, False
        # A frame's drift is its timestamp less the seconds received before it. Only a break changes it.
        self._drift = origin
        # The frames that are held back for an odd timestamp: each with those seconds, and its drift.
        self._waiting: deque[tuple[av.AudioFrame, float, float]] = deque()

    def lose(self, seconds: float = 0.0) -> None:
        """Note audio that could not be read. `seconds` is 0 where timestamps will show its length."""
        self._faults.note(MISSING, self.cutter.time + self._waiting_seconds)
        if seconds:
            self.cutter.skip(seconds)
            self._drift += seconds

    def add(self, frame: av.AudioFrame, is_timed: bool) -> None:
        """Unless the track `is_timed`, only the timestamp of its first frame is believed."""
        before, stamp = self._received, frame.time if is_timed or not self._received else None
        frame.pts = None  # An AudioFifo accepts timestamps only if they count from zero.
        if not before and stamp is not None:
            self._begin(stamp, frame.sample_rate)
        self._received += frame.samples / frame.sample_rate
        if stamp is not None and abs(stamp - before - self._drift) > JITTER_SECONDS:
            self._waiting.append((frame, before, stamp - before))
            self.settle(LONGEST_BURST_SECONDS)
            return
        while self._waiting:  # The timestamps have evened out, so they only came in a burst.
            self._has_bursts = True
            self.cutter.add(self._waiting.popleft()[0])
        self.cutter.add(frame)

    def settle(self, wait_seconds: float = 0.0) -> None:
        """Place the frames that are held back, except the last `wait_seconds` of them."""
        while self._waiting and self._waiting_seconds >= wait_seconds:
            lags = [drift - self._drift for *_, drift in self._waiting]
            least = min(lags, key=abs)
            # Frames that are placed without waiting may be part of one more burst.
            may_be_burst = self._has_bursts and not wait_seconds and abs(least) < LONGEST_BURST_SECONDS
            if min(lags) * max(lags) > 0 and not may_be_burst:
                self._jump(least)
            self.cutter.add(self._waiting.popleft()[0])
            while self._waiting and abs(self._waiting[0][2] - self._drift) <= JITTER_SECONDS:
                self.cutter.add(self._waiting.popleft()[0])

    @property
    def _waiting_seconds(self) -> float:
        return self._received - self._waiting[0][1] if self._waiting else 0.0

    def _begin(self, stamp: float, rate: int) -> None:
        lag, time = stamp - self._drift, self.cutter.time
        if stamp <= self._last_stamp < math.inf or abs(lag) < LONGEST_GAP_SECONDS:
            self.cutter.skip(round((time + lag) * rate) / rate - time)
            self._drift = stamp
        else:
            self._jump(lag)

    def _jump(self, seconds: float) -> None:
        """Move the time by a jump in the timestamps, unless the jump is a restart or a corrupt stamp."""
        if abs(seconds) <= JITTER_SECONDS:
            return
        self._drift += seconds
        is_past_end = self._drift + self._received - self._waiting_seconds > self._last_stamp
        if is_past_end or not -LONGEST_OVERLAP_SECONDS <= seconds <= LONGEST_GAP_SECONDS:
            self._faults.note(JUMP, self.cutter.time)
        else:
            self._faults.note(MISSING if seconds > 0 else OVERLAP, self.cutter.time)
            self.cutter.skip(seconds)
