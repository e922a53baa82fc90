"""The stages from audio to a timeline.

    decode ─ detect ─ segment ─┬─ relate ─ caption ──────────────────────┬─ Timeline
                               ├─ episodes, sub-activities, activities ─┤
                               └─ transcribe ───────────────────────────┘

`detect` streams the audio once, in flat memory. `narrate` needs only its events, so the store can keep what
`detect` gave, and a new captioner, a new clock or a review costs no second pass over the audio.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from threadpoolctl import ThreadpoolController

from earwitness.activities.chapters import recorded_chapters
from earwitness.audio.decode import Recording, Source, load, open_recording
from earwitness.audio.metadata import read_metadata
from earwitness.audio.polyphony import names_ambisonic
from earwitness.audio.sources import can_reread, first_file, with_channels
from earwitness.audio.timing import with_metadata
from earwitness.captioning.passages import LONGEST_SECONDS, Passage, as_captions, relate, replay
from earwitness.captioning.rules import Evidence
from earwitness.captioning.story import with_story
from earwitness.detection.candidates import Candidates
from earwitness.detection.channels import detect_channels, measure_events
from earwitness.detection.features import with_encoder_features
from earwitness.detection.frames import Detections, Detector, Frames, RecentFrames
from earwitness.detection.segment import segment
from earwitness.detection.unidentified import add_unidentified
from earwitness.errors import EarwitnessError, UsageError, needs_extra
from earwitness.io.clocks import with_clock
from earwitness.loading import load_captioner, load_detector, load_hierarchy
from earwitness.ontology.classes import SoundClass, known_classes
from earwitness.ontology.selection import Selection, as_known
from earwitness.settings import Settings
from earwitness.speech.activity import Speech, permitted, speech_columns, speech_in
from earwitness.speech.transcription import WHISPER_RATE, Transcription
from earwitness.timeline import Event, Filter, Record, Timeline, Utterance, by_onset, checksum_of, within

LONGEST_TABLE_HOURS = 1000
RECENT_EVENTS = 200  # more than can close while one utterance is spoken


@dataclass(frozen=True)
class Hooks:
    """Called as a recording runs. On live input, `on_result` gets each event and passage as it closes."""

    on_frames: Callable[[Frames], object] | None = None
    on_progress: Callable[[float, float | None], object] | None = None
    on_detections: Callable[[Detections], object] | None = None
    on_result: Callable[[Event | Passage | Utterance], object] | None = None


NO_HOOKS = Hooks()


class Detected(Record):
    """What one pass over the audio gave. `timeline` has the events, but as yet no clock and no summary.

    It has captions only if they had to be written during the pass. It has activities and chapters only if
    sounds were filtered out: they rest on all sounds, and the others are not kept. It has a transcript only
    if the audio came from a pipe, which `transcribe` could not read again to find the `speech`.
    """

    timeline: Timeline
    is_silent: bool = False
    lost_to_filter: bool = False
    speech: tuple[Speech, ...] = ()

    def renamed(self, path: Path) -> "Detected":
        """The same audio, in a file of another name."""
        name = os.fsencode(path.name).decode(errors="replace")
        return self.changed(source=name)

    def changed(self, **fields: object) -> "Detected":
        return self.model_copy(update={"timeline": self.timeline.model_copy(update=fields)})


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

    def describe(self, source: Source, *, live: bool = False, hooks: Hooks = NO_HOOKS) -> Timeline:
        detected = self.detect(source, live=live, hooks=hooks)
        if self._whisper and _is_stored(source):
            detected = detected.changed(transcript=self.transcribe(detected, source, hooks))
        return self.narrate(detected, source)

    def detect(self, source: Source, *, live: bool = False, hooks: Hooks = NO_HOOKS) -> Detected:
        settings, detector = self.settings, self.detector
        source = with_channels(source, settings.channel_numbers)
        selection = Selection(settings.only, settings.ignore, detector.classes)
        candidates, recent = Candidates(detector.classes), RecentFrames(3 * LONGEST_SECONDS)
        events: list[Event] = []
        is_silent, filter = True, Filter.of(settings.only, settings.ignore)
        speech, voices = list[Speech](), speech_columns(detector.classes, filter)
        piped = None
        if self._whisper and not _is_stored(source):
            piped = Transcription(self._whisper, detector.sample_rate, settings.start, live)

        def announce(utterances: list[Utterance], growing: Sequence[Event] = ()) -> None:
            if utterances and hooks.on_result:
                heard = selection.events([*events[-RECENT_EVENTS:], *growing])
                so_far = Timeline(source="", duration=utterances[-1].end + 1, filter=filter, events=heard)
                for utterance in permitted(utterances, so_far):
                    hooks.on_result(utterance)

        def collected(recording: Recording) -> Iterator[Detections]:
            """Keeps what the timeline needs, and passes on the events that the user asked for."""
            nonlocal is_silent
            for state in self._detections(recording, source, live):
                if frames := state.frames:
                    is_silent &= not frames.audible.any()
                    recent.add(frames)
                    if settings.candidates:
                        candidates.add(frames)
                    _call(hooks.on_frames, frames)
                    _call(hooks.on_progress, frames.end, recording.expected_seconds)
                events.extend(state.closed)
                speech.extend(voiced := list(speech_in(frames, voices)) if frames else [])
                if piped and frames:
                    piped.expect(voiced)
                    announce(piped.add(frames.audio, frames.end), state.open)
                asked = replace(
                    state, closed=selection.events(state.closed), open=selection.events(state.open)
                )
                _call(hooks.on_detections, asked)
                for event in asked.closed:
                    _call(hooks.on_result, event)
                yield asked

        stretch = {"rate": detector.sample_rate, "start": settings.start, "end": settings.end, "live": live}
        # NumPy's idle BLAS threads spin, on the cores that the detector needs.
        with self._blas.limit(limits=1, user_api="blas"), open_recording(source, **stretch) as recording:  # type: ignore[arg-type]
            passages = []
            if live or self.captioner.reads_frames:
                for passage in relate(collected(recording), live=live, tag=settings.tag):
                    passages.append(self._caption(passage, source, recent))
                    _call(hooks.on_result, passages[-1])
            else:
                for _ in collected(recording):
                    pass
        announce(piped.finish() if piped else [])
        events = by_onset(events)
        shown = selection.events(events)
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
            events=shown,
            captions=as_captions(passages, shown),
            transcript=piped.transcript if piped else [],
            candidates=selection.events(candidates.beside(events)),
            warnings=[*recording.warnings, *selection.stand_in_warnings()],
        )
        if timeline.filter:
            timeline = self._with_structure(timeline, events, source)
        lost_to_filter = bool(events) and not shown
        return Detected(
            timeline=timeline, is_silent=is_silent, lost_to_filter=lost_to_filter, speech=tuple(speech)
        )

    def transcribe(self, detected: Detected, source: Source, hooks: Hooks = NO_HOOKS) -> list[Utterance]:
        """The words where the detector heard speech. This decodes the audio again, and detects nothing."""
        timeline = detected.timeline
        if not (self._whisper and detected.speech):
            return []
        transcription = Transcription(self._whisper, WHISPER_RATE, timeline.start)
        transcription.expect(detected.speech)
        source, done = with_channels(source, self.settings.channel_numbers), timeline.start
        with (
            self._blas.limit(limits=1, user_api="blas"),
            open_recording(source, rate=WHISPER_RATE, start=done, end=self.settings.end) as recording,
        ):
            for block in recording.audio_blocks(per_channel=self._is_per_channel(source)):
                transcription.add([block])
                _call(
                    hooks.on_progress, done := done + block.samples.shape[1] / WHISPER_RATE, timeline.duration
                )
            transcription.finish()
        return permitted(transcription.transcript, timeline)

    def narrate(self, detected: Detected, source: Source | None = None) -> Timeline:
        """The whole timeline.

        Its `source` lends its clock and slate, and its audio to models that need it.
        """
        source = source and with_channels(source, self.settings.channel_numbers)
        timeline = with_metadata(detected.timeline, source, **self.settings.changed("clock"))
        if not timeline.filter:
            timeline = self._with_structure(timeline, timeline.events, source)
        return self._worded(detected.model_copy(update={"timeline": timeline}))

    def from_events(
        self, events: Iterable[Event], source_name: str, duration: float | None = None, start: float = 0.0
    ) -> Timeline:
        """The timeline of events that are already known."""
        known = Timeline(source=source_name, start=start, duration=duration or 0.0, events=list(events))
        return self.from_timeline(known)

    def from_timeline(self, saved: Timeline) -> Timeline:
        """`saved`, captioned afresh under these settings.

        An excerpt stays one, and so does a filtered timeline.
        """
        settings, events = self.settings, as_known(saved.events)
        duration = max(saved.duration, *(event.end for event in events), 0.0)
        duration = min(duration, settings.end or duration)
        if duration > LONGEST_TABLE_HOURS * 3600:
            raise EarwitnessError(
                f"{saved.source}: it lasts over {LONGEST_TABLE_HOURS} hours; are its times in seconds?"
            )
        start = min(max(saved.start, settings.start), duration)
        selection = Selection(settings.only, settings.ignore, known_classes())
        warnings = [*saved.warnings, *selection.unknown(event.label for event in events)]
        events = by_onset(within(events, [(start, duration)])[0])
        changes = {
            "start": start,
            "duration": duration,
            "ends_early": saved.ends_early or duration < saved.duration,
            "filter": Filter.of(settings.only, settings.ignore, saved.filter),
            "parts": [part.cut_to(0, duration) for part in saved.parts if part.start < duration],
            "events": (shown := selection.events(events)),
            "captions": [],
            "episodes": [],
            "candidates": [],
            "rejected": selection.events(saved.rejected),
            "edited": saved.edited or saved.is_edited,
            "warnings": warnings,
        }
        timeline = self._with_structure(
            with_clock(saved.model_copy(update=changes), **settings.changed("clock")), events, None
        )
        return self._worded(
            Detected(timeline=timeline, is_silent=not events, lost_to_filter=bool(events) and not shown)
        )

    @cached_property
    def detector(self) -> Detector:
        detector = load_detector(self.settings.detector, self._threads, self.settings.sounds)
        if unknown := Selection(self.settings.only, self.settings.ignore, detector.classes).unknown():
            raise UsageError(unknown[0])
        return with_encoder_features(detector) if self.captioner.reads_frames else detector

    @property
    def classes(self) -> Sequence[SoundClass]:
        return self.detector.classes

    @cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController()

    def _detections(self, recording: Recording, source: Source, live: bool) -> Iterator[Detections]:
        """The streaming stages. Each is a function of the blocks that the one before it gives."""
        settings, detector = self.settings, self.detector
        classes, sensitivity, start = detector.classes, settings.sensitivity, settings.start
        audio = recording.audio_blocks(per_channel=self._is_per_channel(source))
        frames = detect_channels(detector, audio, start=start, live=live)
        events = segment(frames, classes, sensitivity)
        events = add_unidentified(events, detector.sample_rate, classes, sensitivity, start=start, live=live)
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
        return timeline.model_copy(update=vars(structure))

    def _caption(
        self, passage: Passage, source: Source | None = None, recent: RecentFrames | None = None
    ) -> Passage:
        evidence = Evidence(
            recent.between(passage.start, passage.end) if recent else None,
            partial(load, source, start=passage.start, end=passage.end)
            if source and can_reread(source)
            else None,
            [sound.label for sound in self.classes] if recent else (),
        )
        return replace(passage, text=self.captioner.caption(passage, evidence, self.settings.tag))

    def _worded(self, detected: Detected) -> Timeline:
        """The timeline with its captions and summary."""
        timeline, events = detected.timeline, detected.timeline.events
        timeline = timeline.model_copy(update={"transcript": permitted(timeline.transcript, timeline)})
        passages = relate(replay(events, timeline.duration), tag=self.settings.tag)
        captions = timeline.captions or as_captions(map(self._caption, passages), events)
        timeline = with_story(timeline, detected.is_silent)
        if detected.lost_to_filter:
            timeline = timeline.model_copy(
                update={"summary": "Nothing was heard of the sounds that you asked for."}
            )
        models = timeline.models | {"captioner": self.captioner.name, "hierarchy": self._hierarchy.name}
        models |= {"speech": self._whisper.name} if self._whisper else {}
        texts = {"captions": captions, "events_checksum": checksum_of(events)}
        return timeline.model_copy(update=texts | {"models": models})


def _is_stored(source: Source) -> bool:
    """Whether it can be read twice, which a named pipe cannot."""
    return can_reread(source) and ((path := first_file(source)) is None or path.is_file())


def _call(hook: Callable[..., object] | None, *arguments: object) -> None:
    if hook:
        hook(*arguments)
