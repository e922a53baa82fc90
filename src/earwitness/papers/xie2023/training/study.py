"""Trains variants of the captioner on the same data, and scores them as in the paper's table of results."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from earwitness.captioning.relations import caption_tag
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import CaptionedClip
from earwitness.io.writes import atomic_path, write_text
from earwitness.metrics.evaluate.captions import evaluate_captions
from earwitness.metrics.titles import title
from earwitness.networks.features import Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023 import published
from earwitness.papers.xie2023.models import CaptioningModel
from earwitness.papers.xie2023.sed import Sed
from earwitness.papers.xie2023.stand_ins import BuiltInSed
from earwitness.papers.xie2023.training import small
from earwitness.papers.xie2023.training.captioner_recipe import (
    Captioned,
    Corpus,
    train,
    untrained,
    vocabulary,
)
from earwitness.papers.xie2023.training.presets import VARIANTS, CaptionerRecipe
from earwitness.training import loop
from earwitness.training.baselines import CONSTANT_CAPTION
from earwitness.training.recordings import Excerpt, Recordings, Rows
from earwitness.training.reporting import announce, markdown_table, percent

_COLUMNS = (
    "bleu_4 rouge_l cider_d meteor spice fense_no_penalty acc_temp f1_temp order_precision order_recall"
)

Runs = dict[Path, dict[str, CaptioningModel]]
"""The captioners of each seed, by the folder for their results."""
Tests = Mapping[str, Sequence[Captioned]]


def read_corpus(
    tables: Sequence[Rows], audio: Recordings, cache: Path, cnn14: str | None, sed: str | None, device: str
) -> tuple[Corpus, Tests]:
    """From the training, validation and any test table. The built-in detector stands in for either model."""
    extractor = published.load_cnn14(cnn14) if cnn14 else stand_ins.scores()
    detector: Any = (
        published.load_detector(sed, named=False) if sed else None if cnn14 else BuiltInSed(extractor)
    )
    if sed and not isinstance(detector, Sed):
        raise EarwitnessError(f"{sed}: neither made by `earwitness train sed` nor like {published.SED_ID}")
    for network in filter(None, (extractor.cnn14, getattr(detector, "network", None))):
        network.to(loop.start(0, device))

    def prepare(excerpt: Excerpt, clip: CaptionedClip) -> Captioned:
        (sound := Sound(excerpt.key, excerpt.load, cache)).frames(extractor)
        return Captioned(clip.name, sound, clip.captions)

    training, validation, *test = (audio.join(table, prepare) for table in tables)
    return Corpus(training, validation, extractor, detector), {"test": test[0]} if test else {}


def train_variants(
    variants: Sequence[str], corpus: Corpus, texts: Sequence[str], recipe: CaptionerRecipe, folder: Path
) -> Runs:
    """One variant goes in `folder` itself, and several in a subfolder each. Small ones also learn `texts`."""
    folders = {variant: folder / variant if variants[1:] else folder for variant in variants}
    if corpus.extractor.labels:
        models = list(small.train_small(folders, corpus, texts, recipe, folder / "pretrained"))
    else:
        words = vocabulary(corpus.training)
        models = [train(untrained(v, corpus, recipe, words), corpus, recipe, folders[v]) for v in variants]
    return {folder: dict(zip(variants, models, strict=True))}


def compare(data: Path, seeds: int, recipe: CaptionerRecipe, cache: Path, folder: Path) -> tuple[Runs, Tests]:
    """The four small captioners from each seed, on the research data. Several seeds get a subfolder each."""
    loop.start(recipe.seed, recipe.device)
    corpus, texts, tests = small.read_research_data(data, cache)
    runs: Runs = {}
    for seed in range(recipe.seed, recipe.seed + seeds):
        own = folder / f"seed-{seed}" if seeds > 1 else folder
        runs |= train_variants(VARIANTS, corpus, texts, replace(recipe, seed=seed), own)
    return runs, {name: clips for name, clips in tests.items() if clips}


def report(runs: Runs, tests: Tests, *, slow_metrics: bool) -> str:
    """A Markdown table for each test set. A run's folder gets scores.json, and captions in DCASE's layout."""
    results = []
    for folder, models in runs.items():
        scores = {name: _score(models, clips, folder / name, slow_metrics) for name, clips in tests.items()}
        write_text(folder / "scores.json", json.dumps(scores, indent=1) + "\n")
        results.append(scores)
    return "\n".join(f"{n} ({len(tests[n])} clips)\n\n{_table([run[n] for run in results])}" for n in tests)


def _score(
    models: dict[str, CaptioningModel], clips: Sequence[Captioned], folder: Path, slow_metrics: bool
) -> dict[str, dict[str, float]]:
    """`temp-tag-oracle` is given the first reference's tag, and `true_tag` is how often a caption has it."""
    tags = [caption_tag(clip.captions[0]) for clip in clips]
    written = {"constant": [CONSTANT_CAPTION] * len(clips)}
    written |= {variant: [model.caption(clip.sound) for clip in clips] for variant, model in models.items()}
    if "temp-tag" in models:
        written["temp-tag-oracle"] = list(map(models["temp-tag"].caption, (c.sound for c in clips), tags))
    _write(folder / "references.csv", "caption", [(c.name, text) for c in clips for text in c.captions])
    references, scores = [clip.captions for clip in clips], {}
    events = [clip.events for clip in clips] if all(clip.events for clip in clips) else None
    for system, texts in written.items():
        rows = [(clip.name, text) for clip, text in zip(clips, texts, strict=True)]
        _write(folder / f"{system}.csv", "caption_predicted", rows)
        found = evaluate_captions(references, texts, events=events, quick=not slow_metrics)
        scores[system] = found | {"true_tag": fmean(map(int.__eq__, map(caption_tag, texts), tags))}
    for name, reason in found.unavailable.items():
        announce(f"{title(name)} is left out: {reason}")
    return scores


def _table(runs: Sequence[Mapping[str, Mapping[str, float]]]) -> str:
    """The mean over the runs and, where they differ, their standard deviation."""

    def cell(system: str, key: str) -> str:
        values = [run[system][key] for run in runs]
        return percent(fmean(values)) + (f" ± {percent(stdev(values))}" if len(set(values)) > 1 else "")

    keys = [key for key in (*_COLUMNS.split(), "true_tag") if key in runs[0]["constant"]]
    rows = [[system, *(cell(system, key) for key in keys)] for system in runs[0]]
    return markdown_table(["System", *map(title, keys)], rows)


def _write(path: Path, heading: str, rows: Sequence[tuple[str, str]]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("file_name", heading), *rows])
