"""The stages from audio to a timeline.

    decode ─ detect ─ segment ─┬─ relate ─ caption ──────────────────────┬─ Timeline
                               ├─ episodes, sub-activities, activities ─┤
                               └─ transcribe ───────────────────────────┘

`detect` streams the audio once, in flat memory. The later stages need only its events, so the store can keep
its result, and a new captioner, a new clock or a review costs no second pass over the audio.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from earwitness.activities.chapters import recorded_chapters
from earwitness.audio.channels import names_ambisonic
from earwitness.audio.decode import Recording, Source, can_reread, first_file, load, with_channels
from earwitness.audio.metadata import read_metadata, with_metadata
from earwitness.captioning.passages import LONGEST_SECONDS, Passage, as_captions, relate, replay
from earwitness.captioning.rules import Evidence
from earwitness.captioning.story import with_story
from earwitness.detection.candidates import Candidates
from earwitness.detection.channels import detect_channels, measure_events
from earwitness.detection.features import with_encoder_features
from earwitness.detection.frames import Detections, Detector, Frames, RecentFrames
from earwitness.detection.segment import segment
from earwitness.detection.unidentified import UnexplainedStretches
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.io.clocks import with_clock
from earwitness.io.text import readable
from earwitness.loading import load_captioner, load_detector, load_hierarchy
from earwitness.ontology.classes import SoundClass, known_classes
from earwitness.ontology.selection import Selection, as_known
from earwitness.settings import Settings, Stage
from earwitness.speech.transcription import Speech, Transcription, permitted, speech_columns, speech_in
from earwitness.timeline import Event, Filter, Record, Timeline, Utterance, by_onset, checksum_of, within

LONGEST_TABLE_HOURS = 1000
RECENT_EVENTS = 200  # more than can close while one utterance is spoken
_blas = cache(ThreadpoolController)


@dataclass(frozen=True)
class Hooks:
    """Called as a recording runs. On live input, `on_result` gets each event and passage as it closes."""

    on_frames: Callable[[Frames], object] = lambda _: None
    on_progress: Callable[[float, float | None], object] = lambda *_: None
    on_detections: Callable[[Detections], object] = lambda _: None
    on_result: Callable[[Event | Passage | Utterance], object] = lambda _: None


NO_HOOKS = Hooks()
# Takes a stage's name, the type of its result, and the function that runs it. Returns the result.
Cache = Callable[[Stage, type, Callable[[], Any]], Any]


class Detected(Record):
    """The result of one pass over the audio. `timeline` has the events, but no clock or summary yet.

    It has captions only if they had to be written during the pass. It has activities and chapters only if
    sounds were filtered out, since they rest on all sounds. It has a transcript only if the audio came from
    a pipe, which `transcribe` could not read again to find the `speech`.
    """

    timeline: Timeline
    is_silent: bool = False
    lost_to_filter: bool = False
    speech: tuple[Speech, ...] = ()


class Pipeline:
    """The models of one set of settings, loaded once for any number of recordings."""

    def __init__(self, settings: Settings, threads: int | None = None) -> None:
        self.settings, self._threads = settings, threads
        self.captioner = load_captioner(settings.captioner)
        self._hierarchy = load_hierarchy(settings.hierarchy)
        self._whisper = None
        if settings.transcribe:  # now, so that a missing model does not wait for the analysis
            with needs_extra("speech", "--transcribe"):
                from earwitness.speech.whisper import Whisper
            self._whisper = Whisper(settings.speech_model, settings.language, threads)

    def describe(
        self, source: Source, *, live: bool = False, hooks: Hooks = NO_HOOKS, cached: Cache | None = None
    ) -> Timeline:
        """The whole timeline. `cached` may supply the results of the two stages that read the audio."""
        source = with_channels(source, self.settings.channel_numbers)
        cached = cached or (lambda name, kind, run: run())
        detected: Detected = cached("detect", Detected, partial(self.detect, source, live, hooks))
        timeline, path = detected.timeline, first_file(source)
        if path:  # the cached result may be of the same audio under another name
            timeline = timeline.updated(source=readable(path.name))
        if self._whisper and _is_stored(source):
            transcribe = partial(self._transcribe, self._whisper, detected, source, hooks)
            timeline = timeline.updated(transcript=cached("transcribe", list[Utterance], transcribe))
        timeline = with_metadata(timeline, source, **self.settings.changed("clock"))
        if not timeline.filter:
            timeline = self._with_structure(timeline, timeline.events, source)
        return self._with_texts(timeline, detected.is_silent, detected.lost_to_filter)

    def detect(self, source: Source, live: bool, hooks: Hooks) -> Detected:
        settings, detector = self.settings, self.detector
        selection = Selection(settings.only, settings.ignore, detector.classes)
        candidates, recent = Candidates(detector.classes), RecentFrames(3 * LONGEST_SECONDS)
        events, speech, passages = list[Event](), list[Speech](), list[Passage]()
        is_silent, filter, piped = True, Filter.of(settings.only, settings.ignore), None
        voices = speech_columns(detector.classes, filter)
        if self._whisper and not _is_stored(source):
            piped = Transcription(self._whisper, settings.start, live, detector.sample_rate)

        def announce(utterances: list[Utterance], growing: Sequence[Event] = ()) -> None:
            if utterances:
                heard = selection.events([*events[-RECENT_EVENTS:], *growing])
                so_far = Timeline(source="", duration=utterances[-1].end + 1, filter=filter, events=heard)
                for utterance in permitted(utterances, so_far):
                    hooks.on_result(utterance)

        def collected(recording: Recording) -> Iterator[Detections]:
            """Keeps what the timeline needs, and passes on the events that the user asked for."""
            nonlocal is_silent
            for state in self._detections(recording, source, live):
                events.extend(state.closed)
                if frames := state.frames:
                    is_silent &= not frames.audible.any()
                    recent.add(frames)
                    if settings.candidates:
                        candidates.add(frames)
                    hooks.on_frames(frames)
                    hooks.on_progress(frames.end, recording.expected_seconds)
                    speech.extend(voiced := list(speech_in(frames, voices)))
                    if piped:
                        piped.expect(voiced)
                        announce(piped.add(frames.audio, frames.end), state.open)
                closed, growing = selection.events(state.closed), selection.events(state.open)
                state = replace(state, closed=closed, open=growing)
                hooks.on_detections(state)
                for event in state.closed:
                    hooks.on_result(event)
                yield state

        with self._opened(source, detector.sample_rate, settings.start, live) as recording:
            if live or self.captioner.reads_frames:
                for passage in relate(collected(recording), live=live, tag=settings.tag):
                    passages.append(self._caption(passage, source, recent))
                    hooks.on_result(passages[-1])
            else:
                for _ in collected(recording):
                    pass
        announce(piped.finish() if piped else [])
        events = by_onset(events)
        timeline = Timeline(
            source=recording.name,
            start=min(settings.start, recording.duration),
            duration=recording.duration,
            ends_early=recording.duration == settings.end,
            sample_rate=recording.sample_rate,
            channels=list(settings.channel_numbers),
            filter=filter,
            parts=recording.parts,
            models={"detector": detector.name},
            events=(shown := selection.events(events)),
            captions=as_captions(passages, shown),
            transcript=piped.transcript if piped else [],
            candidates=selection.events(candidates.beside(events)),
            warnings=[*recording.warnings, *selection.stand_in_warnings()],
        )
        timeline = self._with_structure(timeline, events, source) if filter else timeline
        lost = bool(events) and not shown
        return Detected(timeline=timeline, is_silent=is_silent, lost_to_filter=lost, speech=tuple(speech))

    def from_timeline(self, saved: Timeline) -> Timeline:
        """Captions a timeline again under these settings. An excerpt or a filtered timeline stays one."""
        settings, events = self.settings, as_known(saved.events)
        duration = min(saved.last_second, settings.end or saved.last_second)
        if duration > LONGEST_TABLE_HOURS * 3600:
            cause = f"it lasts over {LONGEST_TABLE_HOURS} hours"
            raise EarwitnessError(f"{saved.source}: {cause}; are its times in seconds?")
        start = min(max(saved.start, settings.start), duration)
        selection = Selection(settings.only, settings.ignore, known_classes())
        warnings = [*saved.warnings, *selection.unknown(event.label for event in events)]
        events = by_onset(within(events, [(start, duration)])[0])
        timeline = saved.updated(captions=[], episodes=[], candidates=[], warnings=warnings).updated(
            start=start,
            duration=duration,
            ends_early=saved.ends_early or duration < saved.duration,
            filter=Filter.of(settings.only, settings.ignore, saved.filter),
            parts=[part.cut_to(0, duration) for part in saved.parts if part.start < duration],
            events=selection.events(events),
            rejected=selection.events(saved.rejected),
            edited=saved.edited or saved.is_edited,
        )
        timeline = self._with_structure(with_clock(timeline, **settings.changed("clock")), events, None)
        return self._with_texts(timeline, not events, bool(events) and not timeline.events)

    @cached_property
    def detector(self) -> Detector:
        detector = load_detector(self.settings.detector, self._threads, self.settings.sounds)
        if unknown := Selection(self.settings.only, self.settings.ignore, detector.classes).unknown():
            raise UsageError(unknown[0])
        return with_encoder_features(detector) if self.captioner.reads_frames else detector

    @property
    def classes(self) -> Sequence[SoundClass]:
        return self.detector.classes

    @property
    def detection_stages(self) -> list[Stage]:
        """The stages whose settings affect what `detect` returns."""
        stages: list[Stage] = ["detect", "excerpt", "filter"]
        stages += ["hierarchy"] if self.settings.changed("filter") else []
        return [*stages, "caption"] if self.captioner.reads_frames else stages

    @contextmanager
    def _opened(self, source: Source, rate: int, start: float, live: bool = False) -> Iterator[Recording]:
        """Limits NumPy's BLAS threads meanwhile, as they spin on the cores that the detector needs."""
        recording = Recording(source, rate=rate, start=start, end=self.settings.end, live=live)
        with recording, _blas().limit(limits=1, user_api="blas"):
            yield recording

    def _transcribe(self, whisper: Any, detected: Detected, source: Source, hooks: Hooks) -> list[Utterance]:
        """The words where the detector heard speech. This decodes the audio again, but detects nothing."""
        if not detected.speech:
            return []
        transcription = Transcription(whisper, done := detected.timeline.start, live=False)
        transcription.expect(detected.speech)
        with self._opened(source, transcription.rate, done) as recording:
            for block in recording.audio_blocks(per_channel=self._is_per_channel(source)):
                transcription.add([block])
                done += block.samples.shape[1] / transcription.rate
                hooks.on_progress(done, detected.timeline.duration)
            transcription.finish()
        return permitted(transcription.transcript, detected.timeline)

    def _detections(self, recording: Recording, source: Source, live: bool) -> Iterator[Detections]:
        """The streaming stages. Each is a function of the blocks that the one before it gives."""
        settings, detector = self.settings, self.detector
        classes, sensitivity, start = detector.classes, settings.sensitivity, settings.start
        audio = recording.audio_blocks(per_channel=self._is_per_channel(source))
        frames = detect_channels(detector, audio, start=start, live=live)
        events = segment(frames, classes, sensitivity)
        events = UnexplainedStretches(detector.sample_rate, classes, sensitivity, start, live).fill(events)
        return measure_events(events, classes)

    def _is_per_channel(self, source: Source) -> bool | None:
        """Whether each channel is analysed by itself. None leaves that to the recording's layout."""
        if self.settings.channel is None:
            slate = read_metadata(first_file(source)).fields["slate"]
            return False if slate and names_ambisonic(list(slate.tracks.values())) else None
        return self.settings.channel == "each" or len(self.settings.channel_numbers) > 1

    def _with_structure(self, timeline: Timeline, events: list[Event], source: Source | None) -> Timeline:
        """`timeline` with its sub-activities, activities and chapters. `events` include any filtered out."""
        audio = source if source and can_reread(source) else None
        structure = self._hierarchy.build(events, timeline.duration, audio, start=timeline.start)
        if timeline.recorded_seconds < timeline.analysed_seconds - 1e-6:
            parts = (part for part in timeline.parts if part.end > timeline.start)
            recorded = [part.cut_to(timeline.start, timeline.duration) for part in parts]
            structure = replace(structure, chapters=recorded_chapters(events, recorded))
        return timeline.updated(**vars(structure))

    def _caption(self, passage: Passage, source: Source | None, recent: RecentFrames | None) -> Passage:
        start, end = passage.start, passage.end
        audio = partial(load, source, start=start, end=end) if source and can_reread(source) else None
        labels = [sound.label for sound in self.classes] if recent else ()
        evidence = Evidence(recent.between(start, end) if recent else None, audio, labels)
        return replace(passage, text=self.captioner.caption(passage, evidence, self.settings.tag))

    def _with_texts(self, timeline: Timeline, is_silent: bool, lost_to_filter: bool) -> Timeline:
        """Adds the captions, the episodes and the summary."""
        events = timeline.events
        passages = relate(replay(events, timeline.duration), tag=self.settings.tag)
        captions = timeline.captions or as_captions((self._caption(p, None, None) for p in passages), events)
        timeline = timeline.updated(transcript=permitted(timeline.transcript, timeline))
        timeline = with_story(timeline, is_silent)
        if lost_to_filter:
            timeline = timeline.updated(summary="Nothing was heard of the sounds that you asked for.")
        models = timeline.models | {"captioner": self.captioner.name, "hierarchy": self._hierarchy.name}
        models |= {"speech": self._whisper.name} if self._whisper else {}
        return timeline.updated(captions=captions, events_checksum=checksum_of(events), models=models)


def _is_stored(source: Source) -> bool:
    """Whether it can be read twice, which a named pipe cannot."""
    return can_reread(source) and ((path := first_file(source)) is None or path.is_file())
