"""The built-in captioners on real clips: the tables of docs/results/captions.md.

Usage: python benchmarks/captions.py [--data FOLDER] [--captioner NAME ...] [--show]
"""

import argparse
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from spliced_pairs import Take, pairs, takes, verdict

from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.io.machine import data_folder
from earwitness.metrics.captions import caption_scores, cider_d, temporal_scores, tokenise
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from earwitness.timeline import Timeline
from earwitness.training.clips import WildClip, read_wild

# The best of five tried on AudioCaps' validation captions. It always answers "sequential".
CONSTANT = "An engine runs and a man speaks, followed by a woman speaking."
HEADER = (
    "Captioner",
    "CIDEr-D",
    "BLEU-4",
    "ROUGE-L",
    "ACC_temp",
    "F1_temp",
    "Order right, by timestamps",
    "True orders told",
    "Order right, by references",
)


def joined(timeline: Timeline) -> str:
    return " ".join(caption.text for caption in timeline.captions)


def backwards(pipeline: Pipeline, timeline: Timeline) -> Timeline:
    """The same events in reverse: a control that the order metric must fail."""
    end = timeline.duration
    events = [
        one.model_copy(update={"start": end - one.end, "end": end - one.start}) for one in timeline.events
    ]
    return pipeline.from_timeline(Timeline(source=timeline.source, duration=end, events=events))


def share_right(order: dict[str, float]) -> str:
    judged = order["order_judged"]
    return f"{order['order_accuracy']:.0%} of {judged}" if judged else "none judged"


def cells(clips: list[WildClip], said: list[str]) -> list[str]:
    texts = [text for clip, text in zip(clips, said, strict=True) if clip.set == "audiocaps"]
    references = [clip.captions for clip in clips if clip.set == "audiocaps"]
    scores = caption_scores(texts, references) | temporal_scores(texts, references)
    timed = [text for clip, text in zip(clips, said, strict=True) if clip.events]
    order = order_against_events(timed, [clip.events for clip in clips if clip.events])
    return [
        *(f"{100 * scores[name]:.1f}" for name in ("cider_d", "bleu_4", "rouge_l", "acc_temp", "f1_temp")),
        share_right(order),
        f"{order['order_recall']:.0%} of {order['order_true']}",
        share_right(order_against_captions(texts, references)),
    ]


def row(*parts: str) -> None:
    print(f"| {' | '.join(parts)} |", flush=True)


def difference(clips: list[WildClip], one: list[str], other: list[str]) -> str:
    """In CIDEr-D, with a 95% interval from resampling the clips."""
    kept = [at for at, clip in enumerate(clips) if clip.set == "audiocaps"]
    references = [list(map(tokenise, clips[at].captions)) for at in kept]
    first, second = (cider_d([tokenise(said[at]) for at in kept], references) for said in (one, other))
    gains = 100 * (np.array(first) - second)
    means = np.random.default_rng(0).choice(gains, (2000, len(gains))).mean(1)
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(gains.mean(), *np.percentile(means, [2.5, 97.5]))


def clip_table(pipelines: dict[str, Pipeline], clips: list[WildClip], show: bool) -> None:
    default = next(iter(pipelines.values()))
    heard = [default.describe(clip.path) for clip in clips]
    print(f"{len(clips)} real clips, of which {sum(not one.events for one in heard)} have no event")
    scored = [
        (c, timeline) for c, timeline in zip(clips, heard, strict=True) if c.set == "audiocaps" or c.events
    ]
    clips, heard = [clip for clip, _ in scored], [timeline for _, timeline in scored]
    captioned, timed = sum(c.set == "audiocaps" for c in clips), sum(bool(c.events) for c in clips)
    print(f"{captioned} from AudioCaps; {timed} with timestamps\n")
    row(*HEADER)
    row(*["---"] * len(HEADER))
    row("one constant sentence", *cells(clips, [CONSTANT] * len(clips)))
    said: dict[str, list[str]] = {}
    for name, pipeline in pipelines.items():
        # The built-in captioners read only events; the paper's need the audio.
        if pipeline is default:
            said[name] = list(map(joined, heard))
        elif name in ("rules", "neural"):
            said[name] = [joined(pipeline.from_timeline(timeline)) for timeline in heard]
        else:
            said[name] = [joined(pipeline.describe(clip.path)) for clip in clips]
        row(f"`{name}`", *cells(clips, said[name]))
    first, *others = said
    row(f"`{first}`, events reversed", *cells(clips, [joined(backwards(default, one)) for one in heard]))
    for name in others:
        print(f"\nCIDEr-D of {name} over {first}: {difference(clips, said[name], said[first])}")
    for clip, text in zip(clips, said[first], strict=True) if show else ():
        print(clip.path.name, text, *clip.captions, sep="\t")


def pair_table(pipeline: Pipeline, data: Path, splits: list[str], count: int) -> None:
    verdicts = ("in order", "simultaneous", "reversed", "missed")
    print()
    row(f"{count} spliced pairs of", *verdicts)
    row(*["---"] * 5)
    samples = cache(Take.samples)
    for kind, own in takes(data, splits).items():
        counts: Counter[str] = Counter()
        for pair in pairs(own, count):
            timeline = pipeline.describe(Samples(np.concatenate(list(map(samples, pair))), SAMPLE_RATE))
            counts[verdict([caption.text for caption in timeline.captions], *pair)] += 1
        row(f"{len(own)} {kind}", *(f"{counts[each] / count:.1%}" for each in verdicts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--detector", default="built-in")
    parser.add_argument("--sensitivity", type=float, default=Settings.sensitivity)
    parser.add_argument("--captioner", nargs="+", default=["rules", "neural"])
    parser.add_argument(
        "--split", nargs="+", default=["test"], help="train and tune are for trying things out"
    )
    parser.add_argument("--pairs", type=int, default=200, help="of each kind, for the first captioner")
    parser.add_argument("--show", action="store_true", help="print every caption beside its references")
    arguments = parser.parse_args()
    data = data_folder(arguments.data)
    shared = {"detector": arguments.detector, "sensitivity": arguments.sensitivity}
    pipelines = {
        name: Pipeline(Settings(captioner=name, **shared), threads=1) for name in arguments.captioner
    }
    clip_table(pipelines, [clip for clip in read_wild(data) if clip.split in arguments.split], arguments.show)
    if arguments.pairs:
        pair_table(pipelines[arguments.captioner[0]], data, arguments.split, arguments.pairs)


if __name__ == "__main__":
    main()
