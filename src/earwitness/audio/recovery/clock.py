"""When each frame of a track plays, where timestamps have gaps, restart, or come in bursts."""

import math
from collections import deque
from collections.abc import Iterator

import av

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
    """Gives each decoded frame its time in the recording.

    `time` is where the last frame ended. The next begins exactly there, unless its timestamp shows a break.
    Adding `shift` to a timestamp gives its time. A timestamp after `last_stamp` is past the file's end.
    """

    def __init__(self, faults: Faults, time: float, shift: float, last_stamp: float, is_timed: bool) -> None:
        self.time, self._faults, self._shift, self._last_stamp = time, faults, shift, last_stamp
        self._is_timed, self._is_first, self._has_bursts = is_timed, True, False
        self._waiting: deque[tuple[av.AudioFrame, float | None]] = deque()
        self._waiting_seconds = 0.0

    def lose(self, seconds: float) -> None:
        self._faults.note(MISSING, self.time + self._waiting_seconds)
        self.time += seconds

    def timed(self, frame: av.AudioFrame) -> list[tuple[av.AudioFrame, float, float]]:
        """Take one frame, and return those whose times are now certain, each with its start and end."""
        stamp = frame.time if self._is_timed or self._is_first else None
        frame.pts = None  # An AudioFifo accepts timestamps only if they count from zero.
        if self._is_first:
            self._is_first = False
            if stamp is not None:
                self._begin(stamp, frame.sample_rate)
        seconds = frame.samples / frame.sample_rate
        lag = 0.0 if stamp is None else stamp + self._shift - self.time - self._waiting_seconds
        if abs(lag) <= JITTER_SECONDS and not self._waiting:
            start, self.time = self.time, self.time + seconds
            return [(frame, start, self.time)]
        self._waiting.append((frame, stamp))
        self._waiting_seconds += seconds
        if abs(lag) > JITTER_SECONDS:
            return self.settled(LONGEST_BURST_SECONDS)
        self._has_bursts = True
        return [self._next() for _ in range(len(self._waiting))]

    def settled(self, wait_seconds: float = 0.0) -> list[tuple[av.AudioFrame, float, float]]:
        """Place the frames held back for their odd timestamps, except the last `wait_seconds` of them."""
        frames = []
        while self._waiting and self._waiting_seconds >= wait_seconds:
            lags = self._lags()
            if min(lags) * max(lags) > 0 and (wait_seconds or not self._has_bursts):
                self._jump(min(lags, key=abs))
                lags = self._lags()
            count = next((at for at, lag in enumerate(lags) if at and abs(lag) > JITTER_SECONDS), len(lags))
            frames += [self._next() for _ in range(count)]
        return frames

    def _begin(self, stamp: float, rate: int) -> None:
        time = stamp + self._shift
        if stamp <= self._last_stamp < math.inf or abs(time - self.time) < LONGEST_GAP_SECONDS:
            self.time = round(time * rate) / rate
        else:
            self._jump(time - self.time)

    def _lags(self) -> list[float]:
        lags, time = [], self.time
        for frame, stamp in self._waiting:
            lags.append(0.0 if stamp is None else stamp + self._shift - time)
            time += frame.samples / frame.sample_rate
        return lags

    def _jump(self, seconds: float) -> None:
        """Move the time by a jump in the timestamps, unless the jump is a restart or a corrupt stamp."""
        if abs(seconds) <= JITTER_SECONDS:
            return
        is_past_end = self.time + seconds - self._shift > self._last_stamp
        if is_past_end or not -LONGEST_OVERLAP_SECONDS <= seconds <= LONGEST_GAP_SECONDS:
            self._faults.note(JUMP, self.time)
            self._shift -= seconds
        else:
            self._faults.note(MISSING if seconds > 0 else OVERLAP, self.time)
            self.time += seconds

    def _next(self) -> tuple[av.AudioFrame, float, float]:
        frame, _ = self._waiting.popleft()
        seconds = frame.samples / frame.sample_rate
        self._waiting_seconds = max(self._waiting_seconds - seconds, 0.0) if self._waiting else 0.0
        start, self.time = self.time, self.time + seconds
        return frame, start, self.time
