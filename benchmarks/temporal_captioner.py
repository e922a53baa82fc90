"""The shipped captioner beside the rules, on real clips, for docs/results/temporal-captioning.md.

Usage: python benchmarks/temporal_captioner.py [--data FOLDER] [TEMP-TAG FOLDER ...]

Each folder is one seed's temp-tag from `earwitness train compare-captioners`. With none, it scores the
shipped weights.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

import earwitness
from earwitness.captioning.passages import relate, replay
from earwitness.captioning.rules import Evidence
from earwitness.captioning.temporal import OnnxCaptioner, scores_of, spell
from earwitness.io.machine import data_folder
from earwitness.loading import load_captioner
from earwitness.metrics.evaluate import title
from earwitness.training.baselines import CONSTANT_CAPTION
from earwitness.training.clips import read_wild
from earwitness.training.reporting import markdown_table

KEYS = ("cider_d", "bleu_4", "rouge_l", "acc_temp", "f1_temp", "order_precision", "order_recall")


def same_in_pytorch(folder: Path, exported: OnnxCaptioner, passages: list) -> int:
    """How many passages get the same free caption from the ONNX files and from the PyTorch network."""
    from earwitness.networks.features import Sound
    from earwitness.papers.xie2023.captioner import CaptioningModel

    model, same = CaptioningModel.load(folder / "onnx"), 0
    for passage in passages:
        scores = scores_of(passage, exported.vocabulary.labels)
        sound = Sound.of(scores[:0]).with_frames(model.extractor.name, scores)
        same += model.caption(sound, passage.tag) == spell(exported.search(scores, passage.tag), model.words)
    return same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="test", help="tune is for trying things out")
    arguments = parser.parse_args()
    wild = read_wild(data_folder(arguments.data))
    clips = [clip for clip in wild if (clip.split, clip.set) == (arguments.split, "audiocaps")]
    earwitness.describe(clips[0].path)  # loads the models
    began = time.process_time()
    timelines = [earwitness.describe(clip.path, captioner="rules") for clip in clips]
    with_rules = time.process_time() - began
    passages = [list(relate(replay(timeline.events, timeline.duration))) for timeline in timelines]
    runs, seconds = defaultdict(list), {}

    def score(name: str, write) -> None:
        began = time.process_time()
        texts = [" ".join(map(write, own)) for own in passages]
        seconds[name] = time.process_time() - began
        runs[name].append(earwitness.evaluate("captions", [c.captions for c in clips], texts, quick=True))

    def score_captioner(name: str, captioner) -> None:
        score(name, lambda passage: captioner.caption(passage, Evidence(), None))

    score("one constant sentence", lambda _: CONSTANT_CAPTION)
    score_captioner("`rules`", load_captioner("rules"))
    score_captioner("`neural`, the narrator", load_captioner("neural"))
    for folder in arguments.folders or [None]:
        network = OnnxCaptioner(folder / "onnx") if folder else OnnxCaptioner()

        def freely(passage, network=network) -> str:
            words = network.search(scores_of(passage, network.vocabulary.labels), passage.tag)
            return spell(words, network.vocabulary.words)

        score_captioner("`temporal`", network)
        score("the same network, decoding freely", freely)
        if folder:
            every = [passage for own in passages for passage in own]
            print(f"{folder}: PyTorch agrees on {same_in_pytorch(folder, network, every)} of {len(every)}")

    def cell(reports: list, key: str) -> str:
        values = [100 * report[key] for report in reports]
        return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(set(values)) > 1 else "")

    rows = [[name, *(cell(reports, key) for key in KEYS)] for name, reports in runs.items()]
    print(f"\n{len(clips)} clips\n\n{markdown_table(['Captioner', *map(title, KEYS)], rows)}")
    print("CIDEr-D by seed:", *(f"{100 * report['cider_d']:.1f}" for report in runs["`temporal`"]))
    print("Orders asserted by the rules:", runs["`rules`"][0]["order_asserted"])
    extra = seconds["`temporal`"] - seconds["`rules`"]
    print(
        f"`temporal` adds {1000 * extra / len(clips):.1f} ms a clip: {extra / with_rules:.1%} of the CPU time"
    )


if __name__ == "__main__":
    main()
