"""Detection on each channel of a polyphonic recording, and each event's level and channels."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from earwitness.audio.pieces import AudioBlock, Steps
from earwitness.detection.frames import Detections, Detector, Frames
from earwitness.detection.segment import LOOKBACK_SECONDS
from earwitness.ontology.classes import SoundClass
from earwitness.timeline import Event

# An event is first seen at most this long after its start, counted from the block before.
HELD_SECONDS = 3 * LOOKBACK_SECONDS
FAINTEST_DBFS = -200.0
# Of the channels whose mean score is at least this share of the highest, the loudest is the best.
AS_CLEAR_SHARE = 0.8
_SILENCE_SAMPLES = 1 << 16


def detect_channels(
    detector: Detector, audio: Iterable[AudioBlock], *, start: float = 0.0, live: bool = False
) -> Iterator[Frames]:
    """Frames in which each class has its highest score on any channel. They carry the audio forward.

    A channel is not run through the detector until it first sounds.
    """
    blocks, queues, received = iter(audio), {0: deque[np.ndarray]()}, 0
    consumed: list[AudioBlock] = []
    latest, has_ended = None, False

    def receive() -> bool:
        nonlocal received, latest, has_ended
        if (block := next(blocks, None)) is None:
            has_ended = True
            return False
        consumed.append(latest := block)
        for row, samples in enumerate(block.samples):
            if row not in queues and samples.any():  # its windows must fall where the others' do
                whole, rest = divmod(received, _SILENCE_SAMPLES)
                silence = np.zeros(_SILENCE_SAMPLES, np.float32)
                queues[row] = deque([silence] * whole + [silence[:rest]])
        for row, queue in queues.items():
            queue.append(block.samples[row] if row < len(block.samples) else np.zeros_like(block.samples[0]))
        received += block.samples.shape[1]
        return True

    def samples_of(row: int) -> Iterator[np.ndarray]:
        while queues[row] or receive():
            yield queues[row].popleft()

    streams = {0: detector.detect(samples_of(0), start=start, live=live)}
    for done in count():
        if (first := next(streams[0], None)) is None:
            return
        for row in sorted(queues.keys() - streams.keys()):
            streams[row] = detector.detect(samples_of(row), start=start, live=live)
            for _ in range(done):
                next(streams[row])
        channels = {row: next(stream) if row else first for row, stream in streams.items()}
        scores = _channel_scores(channels, latest) if latest and latest.channel_numbers else None
        merged = _merged(channels)
        yield replace(merged, audio=tuple(consumed), audio_has_ended=has_ended, channel_scores=scores)
        consumed.clear()


def _merged(channels: dict[int, Frames]) -> Frames:
    """The highest score on any channel, so that a sound on several channels makes one event."""
    first = channels[0]
    if len(channels) == 1:
        return first
    stacked = {
        name: np.stack([getattr(frames, name) for frames in channels.values()])
        for name, value in vars(first).items()
        if isinstance(value, np.ndarray)
    }
    scores, audible = stacked.pop("scores"), stacked.pop("audible")
    clearest = (scores.max(2) + audible).argmax(0), np.arange(scores.shape[1])
    others = {name: values[clearest] for name, values in stacked.items()}
    return replace(first, scores=scores.max(0), audible=audible.max(0), **others)


def _channel_scores(channels: dict[int, Frames], block: AudioBlock) -> Steps:
    """(channels, frames, classes). A channel that is a copy of another has that one's scores."""
    first = channels[0]
    copies = {
        row: original
        for row, (original, until) in block.copies.items()
        if original in channels and first.end <= until
    }
    scores = np.zeros((max(*channels, *copies, 0) + 1, *first.scores.shape), np.float32)
    for row, original in ({row: row for row in channels} | copies).items():
        scores[row] = channels[original].scores
    return Steps(np.append(first.start + first.hop_seconds * np.arange(len(first.scores)), first.end), scores)


def measure_events(stream: Iterable[Detections], classes: Sequence[SoundClass]) -> Iterator[Detections]:
    """The same events with their `level_dbfs` and `channels`. Only the last minute of audio is held."""
    columns = {sound.label: (column, sound.high) for column, sound in enumerate(classes)}
    powers, scores = deque[Steps](), deque[Steps]()
    growing: dict[tuple[str, float], _Totals] = {}
    numbers: tuple[int, ...] = ()

    def measured(event: Event) -> Event:
        totals = growing.setdefault(event.key, _Totals(event.start))
        column, threshold = columns.get(event.label, (None, 0.0))
        totals.extend(event.end, powers, scores, column)
        return event.model_copy(update=totals.fields(numbers, threshold)) if totals.seconds else event

    for state in stream:
        for block in state.frames.audio if state.frames else ():
            powers.extend(block.powers)
            numbers = block.channel_numbers or numbers
        if state.frames and state.frames.channel_scores:
            scores.append(state.frames.channel_scores)
        yield replace(state, closed=list(map(measured, state.closed)), open=list(map(measured, state.open)))
        growing = {event.key: growing[event.key] for event in state.open}
        for held in (powers, scores):
            while held and held[0].edges[-1] < state.now - HELD_SECONDS:
                held.popleft()


class _Totals:
    """The energy, summed score and peak score of one event on each channel, up to `until`."""

    def __init__(self, start: float) -> None:
        self.until, self.seconds = start, 0.0
        self._by_row = np.zeros((0, 3))

    def extend(
        self, end: float, powers: Iterable[Steps], scores: Iterable[Steps], column: int | None
    ) -> None:
        for steps, seconds in self._touching(powers, end):
            self._rows(len(steps.values))[0] += (steps.values * seconds).sum(1)
            self.seconds += seconds.sum()
        for steps, seconds in self._touching(scores, end) if column is not None else ():
            own = steps.values[..., column]
            _, summed, peaks = self._rows(len(own))
            summed += (own * seconds).sum(1)
            np.maximum(peaks, (own * (seconds > 0.002)).max(1), out=peaks)
        self.until = max(self.until, end)

    def fields(self, channel_numbers: Sequence[int], threshold: float) -> dict[str, object]:
        energies, summed, peaks = self._by_row.T
        rows = np.array([energies.argmax()])
        if channel_numbers and peaks.any():
            rows = np.flatnonzero(peaks >= min(threshold, peaks.max()))
            clearness = np.minimum(summed[rows], AS_CLEAR_SHARE * summed[rows].max())
            rows = rows[np.lexsort((-energies[rows], -clearness))]
        numbers = [channel_numbers[row] if row < len(channel_numbers) else row + 1 for row in rows.tolist()]
        power = max(energies[rows[0]] / self.seconds, 10 ** (FAINTEST_DBFS / 10))
        level_dbfs = round(float(10 * np.log10(power)), 1)
        return {"level_dbfs": level_dbfs, "channels": numbers if channel_numbers else []}

    def _rows(self, count: int) -> np.ndarray:
        """Views of the three totals, on so many channels."""
        if count > len(self._by_row):
            self._by_row = np.vstack([self._by_row, np.zeros((count - len(self._by_row), 3))])
        return self._by_row[:count].T

    def _touching(self, held: Iterable[Steps], end: float) -> Iterator[tuple[Steps, np.ndarray]]:
        """Those that overlap the new part of the event, each with the seconds that its steps have in it."""
        for steps in held:
            if steps.edges[0] < end and self.until < steps.edges[-1]:
                yield steps, np.diff(steps.edges.clip(self.until, end))
