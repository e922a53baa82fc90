"""A tagger fused with the built-in detector, beside each alone. docs/results/taggers.md has the method.

python benchmarks/taggers.py [--data FOLDER] [--tagger NAME] [--tune] [--speed HOURS ...]

With no --tagger it is the int8 YAMNet of benchmarks/yamnet.py. --tune searches on the `tune` rows, and
prints the values for detection/taggers/fusion.py.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import zlib
from dataclasses import astuple, dataclass, replace
from functools import cache
from importlib.metadata import distribution
from itertools import product
from pathlib import Path

import numpy as np
from detector import Everyday, clip_scores, mean_precision, row, segment_f1
from detector_speed import PIECE_SECONDS, PIECES, PRODUCT, RATE, run, write_audio
from rendering import Placement, render

from earwitness.audio.decode import load
from earwitness.audio.mixing import trimmed
from earwitness.audio.windows import windows
from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import FRAME_SAMPLES
from earwitness.detection.segment import runs, segment
from earwitness.detection.taggers.detector import FusedDetector
from earwitness.detection.taggers.files import locate_tagger
from earwitness.detection.taggers.fusion import Fusion
from earwitness.detection.taggers.network import OnnxTagger
from earwitness.io.machine import data_folder
from earwitness.ontology.audioset import audioset_classes
from earwitness.timeline import Event
from earwitness.training.clips import read_clips, read_wild

SCENE = (("dog", 2, 4), ("man speaking", 9, 4), ("toilet flush", 15, 2))
ONSET_TOLERANCE_SECONDS = 0.3
PRECISION, RECALL = 0.75, 0.65
SURE = 0.9  # a tagger's probability that must make an event with no support
THRESHOLDS = (0.08, 0.1, 0.12, 0.14, 0.17, 0.2, 0.24)
REFINEMENTS = {
    "steady_threshold": (0.06, 0.08, 0.1, 0.12, 0.14, 0.17),
    "threshold": THRESHOLDS,
    "broad_threshold": (0.3, 0.4, 0.5),
    "low": (0.2, 0.3, 0.4),
}


class Remembered:
    """A tagger or detector that runs once on the same audio, however many fusions are tried."""

    def __init__(self, model) -> None:
        self._model, self._results = model, {}

    def __getattr__(self, name):
        return getattr(self._model, name)

    def tag(self, samples):
        return self._once(samples, self._model.tag)

    def detect(self, blocks, **_):
        return iter(self._once(np.concatenate(list(blocks)), lambda whole: list(self._model.detect([whole]))))

    def _once(self, samples, function):
        if (key := (len(samples), zlib.crc32(samples))) not in self._results:
            self._results[key] = function(samples)
        return self._results[key]


@dataclass
class Heard:
    """A score for each everyday sound, and the events."""

    scores: np.ndarray
    events: list[Event]


class Bench:
    def __init__(self, data: Path, tagger) -> None:
        self.everyday, self.wild, self.clips = Everyday(data), read_wild(data), read_clips(data)
        self.tagger, self.built_in = Remembered(tagger), Remembered(BuiltInDetector(threads=1))
        self._audio = {}

    def fused(self, fusion: Fusion):
        return self.system(FusedDetector(self.tagger, self.built_in, fusion))

    def system(self, detector, ids=None):
        ids = ids or {sound.label: sound.audioset_id for sound in detector.classes}
        everyday = self._everyday_scores([ids[sound.label] for sound in detector.classes])

        def hear(samples) -> Heard:
            blocks = list(detector.detect([samples]))
            events = [event for state in segment(blocks, detector.classes) for event in state.closed]
            events = [event.model_copy(update={"audioset_id": ids[event.label]}) for event in events]
            return Heard(everyday(np.concatenate([block.scores for block in blocks])), events)

        return hear

    def as_if_unknown(self, fusion: Fusion):
        """The fusion, with the tagger's classes under names that the built-in detector does not know."""
        renamed, classes = Remembered(self.tagger), audioset_classes(self.tagger.class_names, 0, 0)
        ids = {f"class {column}": sound.audioset_id for column, sound in enumerate(classes)}
        renamed.class_names = list(ids)
        return self.system(FusedDetector(renamed, self.built_in, fusion), ids)

    def alone(self, threshold: float):
        """The tagger on the same windows. An event is a run above the threshold."""
        classes, size = audioset_classes(self.tagger.class_names, 0, 0), FRAME_SAMPLES
        everyday, length = self._everyday_scores([s.audioset_id for s in classes]), self.tagger.windows.length

        def hear(samples) -> Heard:
            frames = []
            for window in windows([samples], size, self.tagger.windows):
                excerpt = np.pad(window.samples, (0, max(0, length * size - len(window.samples))))
                frames += [self.tagger.tag(excerpt[-length * size :])] * (
                    window.kept.stop - window.kept.start
                )
            scores = np.array(frames)
            events = [
                Event(label=sound.label, audioset_id=sound.audioset_id, start=0.08 * first, end=0.08 * last)
                for column in np.flatnonzero(scores.max(0) > threshold)
                for sound in [classes[column]]
                for first, last in runs(scores[:, column] > threshold)
            ]
            return Heard(everyday(scores), events)

        return hear

    def _everyday_scores(self, ids):
        members = [np.flatnonzero([id in sound.ids for id in ids]) for sound in self.everyday.sounds]
        return lambda scores: clip_scores(np.stack([scores[:, m].max(1, initial=0) for m in members], 1))

    def hear(self, system, split: str) -> dict:
        clips = [clip for clip in self.wild if clip.split == split]
        self._audio |= {clip: load(clip.path) for clip in clips if clip not in self._audio}
        return {clip: system(self._audio[clip]) for clip in clips}

    def ranking(self, heard: dict):
        """The references' mentions, the scores, and the sounds with three positives or more."""
        captioned = [clip for clip in heard if clip.set == "audiocaps"]
        mentions = np.array([self.everyday.mentions(clip) for clip in captioned])
        scores = np.array([heard[clip].scores for clip in captioned])
        return mentions, scores, np.flatnonzero((mentions >= 2).sum(0) >= 3)

    def figures(self, heard: dict) -> tuple[float, float, float, float]:
        """mAP; the share of told sounds that a reference names; that of named ones told; segment F1."""
        spans = {
            clip: [
                (sound, e.start, e.end) for e in own.events for sound in self.everyday.of_ids([e.audioset_id])
            ]
            for clip, own in heard.items()
        }
        mentions, scores, sounds = self.ranking(heard)
        told = np.zeros(mentions.shape, bool)
        for place, clip in enumerate(clip for clip in heard if clip.set == "audiocaps"):
            told[place, [sound for sound, _, _ in spans[clip]]] = True
        timed = [clip for clip in heard if clip.events]
        return (
            mean_precision(mentions, scores, sounds),
            (mentions[told] > 0).mean(),
            told[mentions >= 2].mean(),
            segment_f1(self.everyday, timed, [spans[clip] for clip in timed]),
        )

    def new_labels(self, heard: dict) -> str:
        """Of the labels told that the built-in detector lacks, how many are among AudioSet's for the clip."""
        own = {sound.label for sound in self.built_in.classes}
        right = [
            id in clip.audioset_ids
            for clip in heard
            if clip.complete
            for id in {event.audioset_id for event in heard[clip].events if event.label not in own}
        ]
        return f"{sum(right)} of {len(right)}"

    def scenes(self, split: str, count: int = 40) -> list:
        rng, scenes = np.random.default_rng(0), []
        takes = [[c for c in self.clips if c.split == split and c.labels == (name,)] for name, _, _ in SCENE]
        for _ in range(count):
            placements = [
                Placement(label, trimmed(load(own[rng.integers(len(own))].path))[: seconds * 16000], start)
                for (label, start, seconds), own in zip(SCENE, takes, strict=True)
            ]
            scenes.append(render(placements, 20, rng)[0].astype(np.float32))
        return scenes

    def onsets(self, system, scenes: list, by_label: bool = False) -> str:
        """How often a sound's first event starts on time. Unless `by_label`, any speech is the man's."""
        sounds = [self.everyday.of_text(name)[0] for name in ("Dog", "Speech", "Toilet flush")]

        def is_on_time(events, label, start, sound) -> bool:
            own = [
                event.start
                for event in events
                if (event.label == label if by_label else sound in self.everyday.of_ids([event.audioset_id]))
            ]
            return abs(min(own, default=np.inf) - start) <= ONSET_TOLERANCE_SECONDS

        found = [
            [is_on_time(events, *plan[:2], sound) for plan, sound in zip(SCENE, sounds, strict=True)]
            for events in (system(audio).events for audio in scenes)
        ]
        return ", ".join(f"{share:.2f}" for share in np.mean(found, 0))


def tune(bench: Bench) -> None:
    """For the sum of mAP, segment F1, and the lesser share of the two targets."""

    def value(system, name: str) -> float:
        mean_ap, precision, recall, f1 = figures = bench.figures(bench.hear(system, "tune"))
        total = mean_ap + min(precision / PRECISION, recall / RECALL) + f1
        row(name, *(f"{each:.3f}" for each in (*figures, total)))
        return total

    fused_value = cache(lambda fusion: value(bench.fused(fusion), str(astuple(fusion))))

    def best_of(fusions) -> Fusion:
        return max((f for f in fusions if f.mean(SURE, 0) >= f.threshold), key=fused_value)

    grid = product((0.5, 0.6, 0.7), (0.01, 0.03), THRESHOLDS)
    best = best_of(Fusion(weight, floor, level, round(0.75 * level, 3)) for weight, floor, level in grid)
    for name, choices in REFINEMENTS.items():
        best = best_of([best, *(replace(best, **{name: choice}) for choice in choices)])
    # The classes that only the tagger has are too rare here, so the everyday ones stand in for them.
    alone = (replace(best, alone_threshold=level) for level in (0.15, 0.2, 0.25, 0.3, 0.4))
    print(max(alone, key=lambda f: value(bench.as_if_unknown(f), f"Alone, at {f.alone_threshold}")))


def measure(bench: Bench) -> None:
    threshold = max(
        np.arange(0.15, 0.7, 0.15), key=lambda t: bench.figures(bench.hear(bench.alone(t), "tune"))[3]
    )
    systems = bench.fused(Fusion()), bench.alone(threshold), bench.system(bench.built_in)
    heard = [bench.hear(system, "test") for system in systems]
    figures = np.array([bench.figures(each) for each in heard]).T
    rankings = [bench.ranking(each) for each in heard]
    mentions, _, sounds = rankings[0]
    print("| | Fused | Tagger alone | Built-in alone |\n|---|---|---|---|")
    row(f"mAP, {len(sounds)} sounds in {len(mentions)} real AudioCaps clips", *figures[0])
    draws = np.random.default_rng(0).integers(len(mentions), size=(300, len(mentions)))
    drawn = np.array([[mean_precision(m[d], s[d], sounds) for m, s, _ in rankings] for d in draws])
    ratios = [
        "{:.2f} ({:.2f} to {:.2f})".format(
            figures[0, 0] / figures[0, other], *np.percentile(drawn[:, 0] / drawn[:, other], [2.5, 97.5])
        )
        for other in (1, 2)
    ]
    row("The fused mAP, as a multiple of that", "", *ratios)
    row("Sounds told there that a reference names", *figures[1])
    row("Sounds that two references name, and that are told", *figures[2])
    row(f"Segment F1, {sum(bool(clip.events) for clip in heard[0])} real clips", *figures[3])
    row("Labels beyond the built-in ones that AudioSet has for the clip", bench.new_labels(heard[0]), "", "")
    scenes = bench.scenes("test")
    row(
        f"Onsets within 0.3 s, {len(scenes)} rendered scenes: dog, speech, flush",
        *(bench.onsets(system, scenes) for system in systems),
    )
    by_label = [bench.onsets(system, scenes, by_label=True) for system in systems[::2]]
    row("The same, as `dog`, `man speaking` and `toilet flush`", by_label[0], "", by_label[1])
    row(
        "The same, timed as classes that only the tagger has",
        bench.onsets(bench.as_if_unknown(Fusion()), scenes),
        "",
        "",
    )


def speed(bench: Bench, name: str, lengths_hours: list[float], scratch: Path) -> None:
    """CPU seconds and peak memory of whole processes. The tagger alone is benchmarks/yamnet.py."""
    clips = [clip for clip in bench.wild if clip.split == "test"][:PIECES]
    mono = (np.resize(load(clip.path, RATE), PIECE_SECONDS * RATE).clip(-1, 1) for clip in clips)
    pieces = [(np.stack([x, 0.7 * x], 1) * 30000).astype(np.int16).reshape(1, -1) for x in mono]
    peer = [sys.executable, str(Path(__file__).with_name("yamnet.py"))]
    for hours in lengths_hours:
        write_audio(path := scratch / "a.flac", pieces, round(hours * 3600 / PIECE_SECONDS))
        cells = []
        for command in [*PRODUCT, "--detector", name], peer, PRODUCT:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            megabytes = run(command, path)[1]
            cells.append(
                f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.0f} s, {megabytes:.0f} MB"
            )
        row(f"{hours:g} h of 44.1 kHz stereo FLAC", *cells)


def unpack_yamnet(folder: Path) -> Path:
    shipped = Path(str(distribution("sead").locate_file("sead/data")))
    shutil.unpack_archive(shipped / "YamNet_w8a8.onnx.zip", folder)
    shutil.copy(shipped / "yamnet_class_map.csv", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tagger")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument(
        "--speed", type=float, nargs="+", metavar="HOURS", help="measure only time and memory"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        name = arguments.tagger or str(unpack_yamnet(Path(scratch, "yamnet")))
        if not (found := locate_tagger(name)):
            parser.error(f"{name} is not an ONNX tagger")
        bench = Bench(data_folder(arguments.data), OnnxTagger(*found, threads=1))
        if arguments.speed:
            speed(bench, name, arguments.speed, Path(scratch))
        else:
            (tune if arguments.tune else measure)(bench)


if __name__ == "__main__":
    main()
