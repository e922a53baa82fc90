"""Is a sound named whatever comes before and after it, and in the right order?

python benchmarks/locality.py [--data FOLDER] [--detector built-in FOLDER] [--split test]

docs/results/detector.md has the method.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from detector import Everyday, Peer, row
from spliced_pairs import LEVEL_DB, Take, pairs, takes, verdict

from earwitness.audio.decode import load
from earwitness.audio.mixing import at_level
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.io.machine import data_folder
from earwitness.metrics.captions import temporal_scores
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Timeline
from earwitness.training.clips import WildClip, read_wild

PAIRS = 120
CUT_SECONDS = 5.0, 7.0
OFFSETS_SECONDS = 0.0, 4.3, 7.7
# An event in a reel belongs to a clip if it covers this much of it, or lies mostly inside it.
OVERLAP_SECONDS = 1.0

Describe = Callable[[np.ndarray], Timeline]
Rows = Iterator[tuple[str, float]]


def cut(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An excerpt of random length, so that splices fall anywhere in a detector's windows."""
    length = min(len(samples), int(rng.uniform(*CUT_SECONDS) * SAMPLE_RATE))
    return samples[rng.integers(len(samples) - length + 1) :][:length]


def texts(timeline: Timeline) -> list[str]:
    return [caption.text for caption in timeline.captions]


def pair_rows(describe: Describe, title: str, audio: dict[Take, np.ndarray]) -> Rows:
    own = list(audio)
    is_named = {take: bool(take.main.search(" ".join(texts(describe(audio[take]))).lower())) for take in own}
    counts, named = Counter(), Counter()
    for first, second in pairs(own, PAIRS):
        result = verdict(texts(describe(np.concatenate([audio[first], audio[second]]))), first, second)
        counts[result] += 1
        named[result] += is_named[first] and is_named[second]
    yield f"Told in order, of {PAIRS} spliced pairs of {title}", counts["in order"]
    yield "Pairs whose halves are both named alone", named.total()
    yield "The share of those told in order", named["in order"] / named.total()
    yield "In order, of the pairs with both sounds told", counts["in order"] / (PAIRS - counts["missed"])


def reel_rows(describe: Describe, everyday: Everyday, clips: list[WildClip]) -> Rows:
    rng = np.random.default_rng(0)
    audio = [at_level(cut(load(clip.path), rng), LEVEL_DB + rng.uniform(-6, 6)) for clip in clips]
    edges = np.cumsum([0, *map(len, audio)]) / SAMPLE_RATE

    def sounds(timeline: Timeline, start: float, end: float) -> set[int]:
        return {
            sound
            for event in timeline.events
            if min(event.end, end) - max(event.start, start) >= min(OVERLAP_SECONDS, event.seconds / 2)
            for sound in everyday.of_ids([event.audioset_id])
        }

    true = {(at, sound) for at, clip in enumerate(clips) for sound in np.flatnonzero(everyday.mentions(clip))}
    alone = true & {(at, s) for at, samples in enumerate(audio) for s in sounds(describe(samples), 0, np.inf)}
    reels = []
    for offset in OFFSETS_SECONDS:
        reel = describe(np.concatenate([np.zeros(round(offset * SAMPLE_RATE), np.float32), *audio]))
        reels.append(
            {(at, s) for at in range(len(clips)) for s in sounds(reel, *edges[at : at + 2] + offset)}
        )
    yield f"True sounds in {len(clips)} clips heard alone", len(alone)
    yield (
        "True sounds in their reel, as a share of that",
        np.mean([len(r & true) for r in reels]) / len(alone),
    )
    yield "The same sounds, kept in the reel", np.mean([len(reel & alone) for reel in reels]) / len(alone)
    first, *others = reels
    yield "Agreement of two offsets (IoU)", np.mean([len(first & one) / len(first | one) for one in others])


def order_rows(describe: Describe, clips: list[WildClip]) -> Rows:
    clips = [clip for clip in clips if clip.set == "audiocaps" or clip.events]
    said = {clip: " ".join(texts(describe(load(clip.path)))) for clip in clips}
    captioned, timed = [c for c in clips if c.set == "audiocaps"], [c for c in clips if c.events]
    candidates, references = [said[c] for c in captioned], [c.captions for c in captioned]
    yield f"F1_temp, {len(captioned)} natural clips", temporal_scores(candidates, references)["f1_temp"]
    for truth, scores in (
        ("captions", order_against_captions(candidates, references)),
        ("timestamps", order_against_events([said[c] for c in timed], [c.events for c in timed])),
    ):
        yield f"Order recall, of {scores['order_true']} by {truth}", scores["order_recall"]
        yield f"Order precision, by {truth}", scores["order_precision"]
        yield f"Order accuracy, by {truth}", scores["order_accuracy"]
        yield "Pairs that it is judged on", scores["order_judged"]


def all_rows(describe: Describe, data: Path, split: str) -> Rows:
    clips = [clip for clip in read_wild(data) if clip.split == split]
    rng, own = np.random.default_rng(0), takes(data, [split])["AudioCaps clips"]
    yield from pair_rows(describe, "6 s", {take: load(take.path)[: 6 * SAMPLE_RATE] for take in own})
    yield from pair_rows(describe, "5 to 7 s, levelled", {take: cut(take.samples(), rng) for take in own})
    yield from reel_rows(describe, Everyday(data), [clip for clip in clips if clip.set == "audiocaps"])
    yield from order_rows(describe, clips)


def product(name: str) -> Describe:
    pipeline = Pipeline(Settings(detector=name, hierarchy="none"))
    return lambda samples: pipeline.describe(Samples(samples, SAMPLE_RATE))


def peer(data: Path) -> Describe:
    """YAMNet's events, each under the name of its everyday sound, captioned by earwitness."""
    yamnet = Peer(Everyday(data), [clip for clip in read_wild(data) if clip.split == "tune"])
    pipeline = Pipeline(Settings(hierarchy="none"))

    def describe(samples: np.ndarray) -> Timeline:
        known = Timeline(source="yamnet", duration=len(samples) / SAMPLE_RATE, events=yamnet.events(samples))
        return pipeline.from_timeline(known)

    return describe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--detector", nargs="+", default=["built-in", "yamnet"])
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    arguments = parser.parse_args()
    data, names = data_folder(arguments.data), arguments.detector
    systems = (peer(data) if name == "yamnet" else product(name) for name in names)
    print(f"| | {' | '.join(names)} |\n" + "|---" * (len(names) + 1) + "|")
    for cells in zip(*(all_rows(system, data, arguments.split) for system in systems), strict=True):
        row(cells[0][0], *(str(value) if isinstance(value, int) else value for _, value in cells))


if __name__ == "__main__":
    main()
