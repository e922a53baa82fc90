"""Trains variants of the captioner on the same data, and scores them as in the paper's table of results."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from earwitness.captioning.relations import caption_tag
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import read_captions
from earwitness.io.writes import write_text
from earwitness.metrics.evaluate import evaluate, title
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023 import published
from earwitness.papers.xie2023.sed import BuiltInSed, Sed
from earwitness.papers.xie2023.training import small
from earwitness.papers.xie2023.training.captioner_recipe import Captioned, Corpus, train, untrained
from earwitness.papers.xie2023.training.presets import CaptionerRecipe
from earwitness.training import loop
from earwitness.training.baselines import CONSTANT_CAPTION
from earwitness.training.clips import read_wild
from earwitness.training.detector.corpus import read_generated
from earwitness.training.recordings import Excerpt, Recordings, Rows
from earwitness.training.reporting import announce, markdown_table, percent, with_progress, write_csv

_COLUMNS = (
    "bleu_4 rouge_l cider_d meteor spice fense_no_penalty acc_temp f1_temp order_precision order_recall"
)

Tests = dict[str, list[Captioned]]
"""The clips of each test set, by its name."""


def read_corpus(
    tables: Sequence[Rows], audio: Recordings, cache: Path, cnn14: str | None, sed: str | None, device: str
) -> tuple[Corpus, Tests]:
    """From the training, validation and any test table. The built-in detector stands in for either model."""
    extractor = published.load_cnn14(cnn14) if cnn14 else stand_ins.scores()
    detector: Any = None if cnn14 else BuiltInSed(extractor)
    if sed and not isinstance(detector := published.load_detector(sed, named=False), Sed):
        raise EarwitnessError(f"{sed}: neither made by `earwitness train sed` nor like {published.SED_ID}")
    for network in filter(None, (extractor.cnn14, detector and detector.network)):
        network.to(loop.start(0, device))

    def prepare(excerpt: Excerpt, row: Any) -> Captioned:
        return Captioned(row.name, _cached_sound(excerpt, extractor, cache), row.captions)

    training, validation, *test = (audio.join(table, prepare) for table in tables)
    texts = [text for *_, row in tables[0].clips for text in row.captions]
    return Corpus(training, validation, extractor, detector, texts), {"test": test[0]} if test else {}


def read_research_data(data: Path, cache: Path, device: str) -> tuple[Corpus, Tests]:
    """Real and generated clips to train on, AudioCaps' and Clotho's captions, and real test clips."""
    loop.start(0, device)  # An unknown device fails now, and not after the features are made.
    wild, extractor, splits = read_wild(data), stand_ins.scores(), defaultdict(list)
    for clip in with_progress([*wild, *read_generated(data, wild)], "listening"):
        if clip.captions and (clip.split == "train" or clip.set == "audiocaps"):
            sound = _cached_sound(Excerpt(clip.path), extractor, cache)
            splits[clip.split].append(Captioned(clip.path.name, sound, clip.captions, clip.events or None))
    # Some real test clips are in the training tables, so the captions of all real clips are left out.
    real = {clip.path.stem for clip in wild}
    tables = map(read_captions, (data / "audiocaps" / "train.csv", data / "clotho" / "development.csv"))
    texts = [t for rows in tables for row in rows if Path(row.name).stem not in real for t in row.captions]
    tests = {"audiocaps": splits["test"], "timed": [clip for clip in splits["test"] if clip.events]}
    corpus = Corpus(splits["train"], splits["tune"], extractor, BuiltInSed(extractor), texts)
    return corpus, {name: clips for name, clips in tests.items() if clips}


def _cached_sound(excerpt: Excerpt, extractor: FeatureExtractor, cache: Path) -> Sound:
    (sound := Sound(excerpt.key, excerpt.load, cache)).frames(extractor)
    return sound


def run(
    variants: Sequence[str], data: tuple[Corpus, Tests], recipes: dict[Path, CaptionerRecipe], slow: bool
) -> str:
    """Train the variants by each recipe in its folder, and give a Markdown table for each test set.

    Several variants get a subfolder each. A folder also gets scores.json, and the captions in DCASE's layout.
    `slow` adds METEOR, SPICE and FENSE.
    """
    (corpus, tests), results = data, []
    for folder, recipe in recipes.items():
        folders = {variant: folder / variant if variants[1:] else folder for variant in variants}
        if corpus.extractor.labels:
            models = dict(small.train_small(folders, corpus, recipe, folder / "pretrained"))
        else:
            fresh = partial(untrained, corpus=corpus, recipe=recipe, words=corpus.vocabulary())
            models = {variant: train(fresh(variant), corpus, recipe, own) for variant, own in folders.items()}
        results.append({name: _score(models, clips, folder / name, slow) for name, clips in tests.items()})
        write_text(folder / "scores.json", json.dumps(results[-1], indent=1) + "\n")
    return "\n".join(f"{n} ({len(tests[n])} clips)\n\n{_table([one[n] for one in results])}" for n in tests)


def _score(models: dict[str, Any], clips: Sequence[Captioned], folder: Path, slow: bool) -> dict[str, dict]:
    """`temp-tag-oracle` is given the first reference's tag, and `true_tag` is how often a caption has it."""
    tags = [caption_tag(clip.captions[0]) for clip in clips]
    written = {"constant": [CONSTANT_CAPTION] * len(clips)}
    written |= {variant: [model.caption(clip.sound) for clip in clips] for variant, model in models.items()}
    if "temp-tag" in models:
        written["temp-tag-oracle"] = list(map(models["temp-tag"].caption, (c.sound for c in clips), tags))
    rows = [(clip.name, text) for clip in clips for text in clip.captions]
    write_csv(folder / "references.csv", ("file_name", "caption"), rows)
    references, scores = [clip.captions for clip in clips], {}
    events = [clip.events for clip in clips] if all(clip.events for clip in clips) else None
    for system, texts in written.items():
        rows = [(clip.name, text) for clip, text in zip(clips, texts, strict=True)]
        write_csv(folder / f"{system}.csv", ("file_name", "caption_predicted"), rows)
        found = evaluate("captions", references, texts, events=events, quick=not slow)
        scores[system] = found | {"true_tag": fmean(map(int.__eq__, map(caption_tag, texts), tags))}
    for name, reason in found.unavailable.items():
        announce(f"{title(name)} is left out: {reason}")
    return scores


def _table(runs: Sequence[dict[str, dict]]) -> str:
    """The mean over the runs and, where they differ, their standard deviation."""

    def cell(system: str, key: str) -> str:
        values = [run[system][key] for run in runs]
        return percent(fmean(values)) + (f" ± {percent(stdev(values))}" if len(set(values)) > 1 else "")

    keys = [key for key in (*_COLUMNS.split(), "true_tag") if key in runs[0]["constant"]]
    rows = [[system, *(cell(system, key) for key in keys)] for system in runs[0]]
    return markdown_table(["System", *map(title, keys)], rows)
