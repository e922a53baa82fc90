"""Detectors beside YAMNet, on audio that none was tuned on. docs/results/detector.md has the method.

python benchmarks/detector.py [--data FOLDER] [--detector built-in FOLDER] [--plot FILE]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detector_scenes import scene_rows
from everyday import read_everyday
from yamnet import HOP_SECONDS, Yamnet

from earwitness.audio.decode import load
from earwitness.audio.pieces import Samples
from earwitness.detection.segment import runs
from earwitness.formats.audioset import read_ontology
from earwitness.io.machine import data_folder
from earwitness.metrics.classes import average_precision
from earwitness.ontology.classes import known_classes
from earwitness.pipeline import Hooks, Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Event
from earwitness.training.clips import WildClip, read_clips, read_wild

HOUSEHOLD = (
    "clock water toilet boiling frying dishes chopping blender microwave drawer knock footsteps typing paper "
    "keys glass vacuum shaver toothbrush chewing spray"
)
SURE = 0.8


class Span(NamedTuple):
    sound: int
    start: float
    end: float
    confidence: float = 0.0


@dataclass
class Result:
    """One system on one clip: a score for each everyday sound, and its events."""

    scores: np.ndarray
    events: list[Span]


class Everyday:
    def __init__(self, data: Path) -> None:
        self.ontology = read_ontology(data / "audioset" / "ontology.json")
        self.sounds = read_everyday(data / "audioset" / "everyday.csv", self.ontology)

    def of_ids(self, ids) -> list[int]:
        return [number for number, sound in enumerate(self.sounds) if sound.ids.intersection(ids)]

    def of_text(self, text: str) -> list[int]:
        if text in self.ontology.ids:
            return self.of_ids([self.ontology.ids[text]])
        return [number for number, sound in enumerate(self.sounds) if sound.pattern.search(text)]

    def frames(self, scores: np.ndarray, ids) -> np.ndarray:
        """(frames, classes) to (frames, sounds). A sound that a system lacks scores zero."""
        columns = ([own in sound.ids for own in ids] for sound in self.sounds)
        return np.stack([scores[:, chosen].max(1, initial=0) for chosen in columns], 1)

    def mentions(self, clip: WildClip) -> np.ndarray:
        return np.array([sum(bool(s.pattern.search(text)) for text in clip.captions) for s in self.sounds])


def clip_scores(frames: np.ndarray) -> np.ndarray:
    return (frames.mean(0) + frames.max(0)) / 2


class Product:
    def __init__(self, everyday: Everyday, name: str) -> None:
        self.everyday, self.pipeline = everyday, Pipeline(Settings(detector=name, hierarchy="none"))

    def __call__(self, samples: np.ndarray) -> Result:
        blocks, ids = [], [sound.audioset_id for sound in self.pipeline.classes]
        events = self.pipeline.describe(Samples(samples, 16000), hooks=Hooks(on_frames=blocks.append)).events
        frames = self.everyday.frames(np.concatenate([block.scores for block in blocks]), ids)
        spans = [
            Span(sound, event.start, event.end, event.confidence)
            for event in events
            for sound in self.everyday.of_ids([event.audioset_id])
        ]
        return Result(clip_scores(frames), spans)


class Peer:
    """Its one threshold is the best for segment F1 on the `tune` rows."""

    def __init__(self, everyday: Everyday, tune: list[WildClip]) -> None:
        self.everyday, self.yamnet = everyday, Yamnet()
        heard = [self._frames(load(clip.path)) for clip in tune]
        self.threshold = max(
            np.arange(0.05, 0.9, 0.05),
            key=lambda t: segment_f1(everyday, tune, [self._spans(f, t) for f in heard]),
        )

    def __call__(self, samples: np.ndarray) -> Result:
        frames = self._frames(samples)
        return Result(clip_scores(frames), self._spans(frames, self.threshold))

    def events(self, samples: np.ndarray) -> list[Event]:
        """Its spans, each under the first built-in class of its sound."""
        names = [
            next((own for own in known_classes() if own.audioset_id in sound.ids), None)
            for sound in self.everyday.sounds
        ]
        return [
            Event(label=own.label, audioset_id=own.audioset_id, start=start, end=end, confidence=confidence)
            for sound, start, end, confidence in self(samples).events
            if (own := names[sound])
        ]

    def _frames(self, samples: np.ndarray) -> np.ndarray:
        return self.everyday.frames(self.yamnet.scores(samples), self.yamnet.ids)

    @staticmethod
    def _spans(frames: np.ndarray, threshold: float) -> list[Span]:
        return [
            Span(sound, (first + 0.5) * HOP_SECONDS, (last + 0.5) * HOP_SECONDS, column[first:last].max())
            for sound, column in enumerate(frames.T)
            for first, last in runs(column > threshold)
        ]


def mean_precision(mentions: np.ndarray, scores: np.ndarray, sounds: np.ndarray) -> float:
    """Present where two references name a sound, absent where none does."""
    judged = [(mentions[:, s] != 1, s) for s in sounds if (mentions[:, s] >= 2).any()]
    return float(np.mean([average_precision(mentions[rows, s] >= 2, scores[rows, s]) for rows, s in judged]))


def segment_f1(everyday: Everyday, clips: list[WildClip], estimates: list[list[Span]]) -> float:
    """Micro F1 of 1 s segments, on the sounds that a clip's timestamps mark or that it is known to lack."""

    def cells(spans):
        return {
            (sound, second)
            for sound, start, end, *_ in spans
            for second in range(int(start), min(10, int(np.ceil(end))))
        }

    right = total = 0
    for clip, spans in zip(clips, estimates, strict=True):
        true = cells(
            (s, e.start, e.end) for e in clip.events for s in everyday.of_text(e.label.replace("_", " "))
        )
        judged = {sound for sound, _ in true}
        if clip.complete or clip.captions:
            judged |= set(np.flatnonzero(everyday.mentions(clip) == 0)) - set(
                everyday.of_ids(clip.audioset_ids)
            )
        told = {cell for cell in cells(spans) if cell[0] in judged}
        right, total = right + len(true & told), total + len(true) + len(told)
    return 2 * right / total


def row(name: str, *cells) -> None:
    print(
        f"| {name} | " + " | ".join(c if isinstance(c, str) else f"{c:.2f}" for c in cells) + " |", flush=True
    )


def single_sound_rows(everyday: Everyday, systems, clips) -> None:
    named = [(clip, sounds[0]) for clip in clips if len(sounds := everyday.of_ids(clip.audioset_ids)) == 1]
    truth = np.array([sound for _, sound in named])
    results = [[system(s) for system in systems] for s in (load(c.path) for c, _ in named)]
    right = np.array([[each.scores.argmax() for each in own] for own in results]) == truth[:, None]
    told = [[{span.sound for span in each.events} for each in own] for own in results]
    found = np.array([[sound in each for each in own] for sound, own in zip(truth, told, strict=True)])
    at_home = np.array([everyday.sounds[sound].group in HOUSEHOLD.split() for sound in truth])
    for kind, rows in (("real single sounds", truth >= 0), ("household sounds among them", at_home)):
        row(f"Top-1, {rows.sum()} {kind}", *right[rows].mean(0), np.bincount(truth[rows]).max() / rows.sum())
        row("Those told as an event", *found[rows].mean(0), "")
    others = [load(clip.path) for clip in clips if not clip.labels]
    hours = sum(map(len, others)) / 16000 / 3600
    counts = [sum(len(system(samples).events) for samples in others) for system in systems]
    row(
        f"False events an hour, {len(others)} real sounds outside the list ({hours * 3600:.0f} s)",
        *(f"{count / hours:.0f}" for count in counts),
        "0",
    )


def real_clip_rows(
    everyday: Everyday, systems, wild: list[WildClip], by_sound: bool, plot: Path | None
) -> None:
    results = {
        clip: [system(samples) for system in systems] for clip in wild for samples in [load(clip.path)]
    }
    captioned = [clip for clip in wild if clip.set == "audiocaps"]
    mentions = np.array([everyday.mentions(clip) for clip in captioned])
    sounds = np.flatnonzero((mentions >= 2).sum(0) >= 3)
    scores = [
        np.array([results[clip][number].scores for clip in captioned]) for number in range(len(systems))
    ]
    draws = np.random.default_rng(0).integers(len(captioned), size=(500, len(captioned)))
    drawn = np.array([[mean_precision(mentions[d], s[d], sounds) for s in scores] for d in draws])
    means = [mean_precision(mentions, s, sounds) for s in scores]

    def with_interval(value, samples):
        return "{:.2f} ({:.2f} to {:.2f})".format(value, *np.percentile(samples, [2.5, 97.5]))

    chance = np.mean((mentions >= 2).sum(0)[sounds] / (mentions != 1).sum(0)[sounds])
    row(
        f"mAP, {len(sounds)} sounds in {len(captioned)} real AudioCaps clips",
        *map(with_interval, means, drawn.T),
        chance,
    )
    row(
        "The same, as a share of YAMNet's",
        *map(with_interval, np.divide(means[:-1], means[-1]), (drawn[:, :-1] / drawn[:, -1:]).T),
        1.0,
        chance / means[-1],
    )
    for sound in sounds if by_sound else ():
        row(
            f"AP, {everyday.sounds[sound].group}", *(mean_precision(mentions, s, [sound]) for s in scores), ""
        )

    told = np.zeros((len(systems) + 1, *mentions.shape), bool)
    told[-1, :, 0] = True
    for place, clip in enumerate(captioned):
        for number, result in enumerate(results[clip]):
            told[number, place, [span.sound for span in result.events]] = True
    row("Sounds told there that a reference names", *((mentions[own] > 0).mean() for own in told))
    row("Sounds that two references name, and that are told", *(own[mentions >= 2].mean() for own in told))

    heard = [
        np.array(
            [
                (span.confidence, mentions[place, span.sound] > 0)
                for place, clip in enumerate(captioned)
                for span in results[clip][number].events
            ]
        ).T
        for number in range(len(systems))
    ]
    sure = (right[confidences >= SURE] for confidences, right in heard)
    row(
        f"Events at {SURE} or more that a reference names", *(f"{s.mean():.2f} of {len(s)}" for s in sure), ""
    )
    if plot:
        plot_reliability(*heard[0], plot)

    timed = [clip for clip in wild if clip.events]
    estimates = [[results[clip][number].events for clip in timed] for number in range(len(systems))]
    always_speech = [[Span(0, 0.0, 10.0)]] * len(timed)
    row(
        f"Segment F1, {len(timed)} real clips",
        *(segment_f1(everyday, timed, e) for e in (*estimates, always_speech)),
    )


def plot_reliability(confidences: np.ndarray, right: np.ndarray, path: Path) -> None:
    """The share of right events at each confidence, with its 95% interval."""
    from matplotlib.figure import Figure
    from scipy.stats import binomtest

    figure = Figure(figsize=(4.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="confidence", ylabel="share of events that a reference names")
    axes.plot([0, 1], [0, 1], ":", color="grey")
    bins = np.digitize(confidences, [0.5, 0.65, 0.8, 0.9])
    for rows in (bins == number for number in np.unique(bins)):
        interval = binomtest(int(right[rows].sum()), int(rows.sum())).proportion_ci(method="wilson")
        point = confidences[rows].mean(), right[rows].mean()
        axes.errorbar(*point, np.abs(np.subtract(interval, point[1]))[:, None], fmt="o", color="C0")
        axes.annotate(f" {rows.sum()}", point, xytext=(3, -10), textcoords="offset points")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--detector", nargs="+", default=["built-in"], help="only the first is plotted")
    parser.add_argument("--plot", type=Path, help="draw how often events of each confidence are right")
    parser.add_argument("--by-sound", action="store_true", help="also print each sound's average precision")
    arguments = parser.parse_args()
    data = data_folder(arguments.data)
    everyday, wild = Everyday(data), read_wild(data)
    clips = [clip for clip in read_clips(data) if clip.split == "test"]
    tests = [clip for clip in wild if clip.split == "test"]
    names = arguments.detector
    peer = Peer(everyday, [clip for clip in wild if clip.split == "tune"])
    systems = *(Product(everyday, name) for name in names), peer
    print(f"| | {' | '.join(names)} | YAMNet | No listening |\n" + "|---" * (len(names) + 3) + "|")
    real_clip_rows(everyday, systems, tests, arguments.by_sound, arguments.plot)
    single_sound_rows(everyday, systems, clips)
    for cells in zip(*(scene_rows(clips, name) for name in names), strict=True):
        row(cells[0][0], *(figure for _, figure in cells), "", "")


if __name__ == "__main__":
    main()
