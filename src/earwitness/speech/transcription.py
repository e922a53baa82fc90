"""The transcribe stage: finds the speech in a stream of audio, and packs it into Whisper's windows.

Whisper costs the same for one second as for thirty, so stretches that lie far apart share a window.
Nothing here needs the [speech] extra.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from earwitness.audio.pieces import AudioBlock, Resampler
from earwitness.detection.frames import Frames
from earwitness.detection.segment import runs
from earwitness.ontology.classes import SoundClass, ancestors, class_table, lineages
from earwitness.ontology.selection import admits
from earwitness.timeline import Event, Filter, Stretch, Timeline, Utterance, Word, union

if TYPE_CHECKING:
    from earwitness.speech.whisper import Whisper

SPEECH = "speech"
# Far below what an event needs, so that speech under music is not missed. What is not sure is checked again.
LEAST_SCORE, SURE_SCORE = 0.03, 0.7
SURE_SECONDS = 2.0  # false alarms are brief

WHISPER_RATE = 16000
WINDOW_SECONDS = 29.0
MARGIN_SECONDS = 0.6  # around each stretch of speech, for the words that the detector clips
PAUSE_SECONDS = 0.8  # a shorter one between two margins is kept
_SPLIT_WITHIN_SECONDS, _QUIET_SECONDS = 8.0, 0.2
_SAME_WORD_SECONDS = 0.6
_SHORTEST_RETRIED_SECONDS = 1.0


class Speech(NamedTuple):
    """`row` is that of the audio blocks: 0, unless each channel is analysed by itself."""

    start: float
    end: float
    row: int = 0
    is_sure: bool = False


def speech_columns(classes: Sequence[SoundClass], filter: Filter | None) -> list[int]:
    """The detector's classes of speech, less those that the filter leaves out."""
    is_speech = {label: SPEECH in (label, *above) for label, above in lineages(classes).items()}
    return [column for column, label in enumerate(is_speech) if is_speech[label] and admits(filter, label)]


def speech_in(frames: Frames, columns: list[int]) -> Iterator[Speech]:
    scores = frames.channel_scores.values if frames.channel_scores else frames.scores[None]
    starts = frames.start + frames.hop_seconds * np.arange(len(frames.scores))
    edges = np.append(starts, frames.end).round(3).tolist()
    for row, own in enumerate(scores[..., columns].max(2, initial=0)):
        for first, last in runs(own > LEAST_SCORE):
            is_sure = own[first:last].max() >= SURE_SCORE or edges[last] - edges[first] >= SURE_SECONDS
            yield Speech(edges[first], edges[last], row, bool(is_sure))


def permitted(transcript: Iterable[Utterance], timeline: Timeline) -> list[Utterance]:
    """What is left of a transcript under the timeline's excerpt, filter and review.

    If the filter leaves out any class of speech, only words under the speech events that remain are kept.
    Words go too where a person rejected the speech, unless other speech is left there.
    """
    standing, rejected = _stretches(timeline.events), _stretches(timeline.rejected)
    is_narrowed = not all(admits(timeline.filter, label) for label in class_table() if _is_speech(label))
    kept, start, end = [], timeline.start, timeline.duration
    for said in transcript:
        if (is_narrowed or _overlaps(said, rejected)) and not _overlaps(said, standing):
            continue
        words = [word for word in said.words if start <= (word.start + word.end) / 2 <= end]
        if len(words) == len(said.words) and _overlaps(said, [(start, end)]):
            kept.append(said)
        elif words:
            kept.append(Utterance.of(words, said.language, said.channel))
    return kept


def _overlaps(said: Utterance, stretches: list[Stretch]) -> bool:
    return any(start < said.end and said.start < end for start, end in stretches)


def _is_speech(label: str) -> bool:
    return SPEECH in (label, *ancestors(label))


def _stretches(events: Iterable[Event]) -> list[Stretch]:
    return union((event.start, event.end) for event in events if _is_speech(event.label))


class _Clip(NamedTuple):
    start: float
    samples: np.ndarray

    @property
    def seconds(self) -> float:
        """Its length, once it is at Whisper's rate."""
        return len(self.samples) / WHISPER_RATE

    def placed(self, word: Word, offset: float) -> Word:
        """A word on the recording's time, from a window in which this clip begins at `offset`."""
        start, end = (self.start + min(max(at - offset, 0), self.seconds) for at in (word.start, word.end))
        return Word(start=round(start, 3), end=round(end, 3), text=word.text)


@dataclass
class _Channel:
    """`wanted` are the stretches still to be cut, `growing` is being cut, and `packed` wait for Whisper."""

    wanted: list[Stretch] = field(default_factory=list)
    sure: list[float] = field(default_factory=list)  # when the detector was sure of speech, in order
    growing: _Clip | None = None
    packed: list[_Clip] = field(default_factory=list)


class Transcription:
    """Of one recording, whose audio begins at `start`. It holds at most about a minute of each channel.

    On `live` input a stretch goes to Whisper as soon as it ends.
    """

    def __init__(self, whisper: "Whisper", start: float, live: bool, rate: int = WHISPER_RATE) -> None:
        self._whisper, self.rate, self._start, self._live = whisper, rate, start, live
        self._channels: defaultdict[int, _Channel] = defaultdict(_Channel)
        self._held: list[np.ndarray] = []
        self._position = 0  # of the first held sample
        self._numbers: tuple[int, ...] = ()
        self._language: str | None = None
        self._found: list[tuple[float, Utterance]] = []

    def expect(self, speech: Iterable[Speech]) -> None:
        for each in speech:
            channel = self._channels[each.row]
            channel.wanted.append((each.start - MARGIN_SECONDS, each.end + MARGIN_SECONDS))
            channel.sure += [(each.start + each.end) / 2] if each.is_sure else []
        for channel in self._channels.values():
            channel.wanted = union(channel.wanted, PAUSE_SECONDS)

    def add(self, blocks: Iterable[AudioBlock], known_until: float = math.inf) -> list[Utterance]:
        """Take more audio, and return the new utterances. All speech before `known_until` is expected."""
        before = len(self._found)
        for block in blocks:
            self._held.append(block.samples)
            self._numbers = block.channel_numbers or self._numbers
        # Speech that is yet to be found may reach back by its margin and a pause.
        safe = known_until - MARGIN_SECONDS - PAUSE_SECONDS
        while self._held and (self._position + self._held[0].shape[1]) / self.rate + self._start <= safe:
            samples = self._held.pop(0)
            for row, channel in self._channels.items():
                self._cut(row, channel, samples[row] if row < len(samples) else np.zeros_like(samples[0]))
            self._position += samples.shape[1]
        return _without_bleed(self._found[before:])

    def finish(self) -> list[Utterance]:
        """Transcribe what is left, and return the new utterances."""
        before = len(self._found)
        self.add([])
        for row, channel in self._channels.items():
            self._pack(row, channel.growing)
            self._flush(row)
        return _without_bleed(self._found[before:])

    @property
    def transcript(self) -> list[Utterance]:
        return _without_bleed(self._found)

    def _cut(self, row: int, channel: _Channel, samples: np.ndarray) -> None:
        """Take the wanted stretches out of the next `samples` of one channel."""
        while channel.wanted:
            edges = (round((time - self._start) * self.rate) - self._position for time in channel.wanted[0])
            first, last = (max(edge, 0) for edge in edges)
            if first >= len(samples):
                return
            start, cut = channel.growing or (self._start + (self._position + first) / self.rate, samples[:0])
            cut = np.concatenate([cut, samples[first:last]])
            while len(cut) > WINDOW_SECONDS * self.rate:
                at = self._quietest(cut)
                self._pack(row, _Clip(start, cut[:at]))
                start, cut = start + at / self.rate, cut[at:]
            channel.growing = _Clip(start, cut) if last > len(samples) else None
            if channel.growing:
                return
            del channel.wanted[0]
            self._pack(row, _Clip(start, cut))
            if self._live:
                self._flush(row)

    def _quietest(self, samples: np.ndarray) -> int:
        """Where to split speech that is longer than a window, so as not to cut a word."""
        step = round(_QUIET_SECONDS * self.rate)
        first = round((WINDOW_SECONDS - _SPLIT_WITHIN_SECONDS) * self.rate)
        steps = samples[first:][: round(_SPLIT_WITHIN_SECONDS / _QUIET_SECONDS) * step].reshape(-1, step)
        return first + int(steps.var(1).argmin()) * step + step // 2

    def _pack(self, row: int, clip: _Clip | None) -> None:
        """Add a clip to the channel's next window, if it holds a voice."""
        if not (clip and clip.samples.any()):
            return
        # All clips get the same level, since Whisper loses a faint voice beside a loud one.
        samples, channel = clip.samples * (0.05 / max(clip.samples.std(), 1e-6)), self._channels[row]
        if self.rate != WHISPER_RATE:
            samples = Resampler(self.rate, WHISPER_RATE).whole(samples)
        clip = _Clip(clip.start, samples)
        first, last = (bisect_right(channel.sure, clip.start + at) for at in (0, clip.seconds))
        if first < last or self._whisper.has_voice(samples):
            if sum(each.seconds for each in channel.packed) + clip.seconds > WINDOW_SECONDS:
                self._flush(row)
            channel.packed.append(clip)

    def _flush(self, row: int) -> None:
        clips, self._channels[row].packed = self._channels[row].packed, []
        if clips:
            self._transcribe(row, clips)

    def _transcribe(self, row: int, clips: list[_Clip]) -> None:
        samples, skipped = np.concatenate([clip.samples for clip in clips]), dict(enumerate(clips))
        edges = [0.0, *accumulate(clip.seconds for clip in clips)]
        sentences, self._language = self._whisper.sentences(samples, self._language)
        number = (self._numbers[row] if row < len(self._numbers) else row + 1) if self._numbers else None

        def place_of(word: Word) -> int:
            # A word after a pause is given the pause too, so its end says more than its start.
            return min(bisect_right(edges, max(word.start, word.end - 0.2)), len(clips)) - 1

        for sentence in sentences:
            for place, own in groupby(sentence.words, place_of):
                skipped.pop(place, None)
                words = [clips[place].placed(word, edges[place]) for word in own]
                self._found.append((sentence.probability, Utterance.of(words, sentence.language, number)))
        # Whisper may skip a clip among others, above all one that repeats the words before it.
        for clip in skipped.values() if len(clips) > 1 else ():
            if clip.seconds >= _SHORTEST_RETRIED_SECONDS + 2 * MARGIN_SECONDS:
                self._transcribe(row, [clip])


def _without_bleed(found: list[tuple[float, Utterance]]) -> list[Utterance]:
    """The utterances in time order. What several microphones heard is kept once, where Whisper is surest."""
    channels: defaultdict[tuple[str, int], set[int | None]] = defaultdict(set)
    kept = []
    for _, said in sorted(found, key=lambda each: -each[0]):
        keys = [(re.sub(r"\W", "", w.text).casefold(), round(w.end / _SAME_WORD_SECONDS)) for w in said.words]
        nearby = (channels[text, at - 1] | channels[text, at] | channels[text, at + 1] for text, at in keys)
        if 2 * sum(bool(each - {said.channel}) for each in nearby) < len(keys):
            kept.append(said)
            for key in keys:
                channels[key].add(said.channel)
    return sorted(kept, key=lambda utterance: (utterance.start, utterance.end))
