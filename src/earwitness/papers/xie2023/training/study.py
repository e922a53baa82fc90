"""Trains variants of the captioner on the same data, and scores them as in the paper's Table 2."""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import torch

from earwitness.captioning.relations import caption_tag
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import CaptionedClip, read_captions
from earwitness.io.writes import atomic_path, write_text
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores, temporal_scores
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.networks import features
from earwitness.networks.features import Sound
from earwitness.papers.xie2023 import published
from earwitness.papers.xie2023.models import BuiltInSed, CaptioningModel, Sed
from earwitness.papers.xie2023.training.captioner_recipe import (
    Captioned,
    Recipe,
    Trainer,
    TrainingData,
    caption,
)
from earwitness.training import loop
from earwitness.training.baselines import CONSTANT_CAPTION
from earwitness.training.recordings import Recordings
from earwitness.training.reporting import announce, markdown_table, percent

_HEADINGS = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider_d": "CIDEr",
    "meteor": "METEOR",
    "spice": "SPICE",
    "fense_no_penalty": "FENSE",
    "acc_temp": "ACC_temp",
    "f1_temp": "F1_temp",
    "true_tag": "True tag",
    "order_precision": "Order P",
    "order_recall": "Order R",
}

Scores = dict[str, float]


@dataclass(frozen=True)
class Trial:
    """Clips to test on. `name` is for files; `title` says what the audio is."""

    name: str
    title: str
    clips: Sequence[Captioned]


@dataclass(frozen=True)
class Study:
    """`runs` has the captioners of each seed, by the folder for their results."""

    runs: dict[Path, dict[str, CaptioningModel]]
    trials: Sequence[Trial]


@dataclass(frozen=True)
class Sources:
    """Caption tables, their audio, and the frozen models. The built-in detector stands in for either."""

    training: Path
    validation: Path
    test: Path | None
    audio: Recordings
    cnn14: str | None
    sed: str | None


def train_on_tables(variants: Sequence[str], sources: Sources, recipe: Recipe, folder: Path) -> Study:
    device = loop.start(recipe.seed, recipe.device)
    rows = {
        path: read_captions(path) for path in (sources.training, sources.validation, sources.test) if path
    }
    extractor = published.load_cnn14(sources.cnn14, device) if sources.cnn14 else features.score_extractor()
    sed: Sed | BuiltInSed | None = None
    if list(variants) != ["baseline"]:
        sed = _load_sed(sources.sed, device) if sources.sed else BuiltInSed(extractor)

    def prepare(sound: Sound, clip: CaptionedClip) -> Captioned:
        sound.frames(extractor)
        return Captioned(clip.name, sound, clip.captions)

    clips = {
        path: sources.audio.join(path, [(c.name, c.start_seconds, c) for c in table if c.captions], prepare)
        for path, table in rows.items()
    }
    texts = [text for clip in rows[sources.training] for text in clip.captions] if recipe.pretraining else []
    data_set = TrainingData(clips[sources.training], clips[sources.validation], extractor, sed, texts)
    trials = [Trial("test", sources.test.name, clips[sources.test])] if sources.test else []
    return Study({folder: train_variants(variants, data_set, recipe, folder)}, trials)


def _load_sed(name: str, device: torch.device) -> Sed:
    sed = published.load_detector(name, named=False)
    if not isinstance(sed, Sed):
        raise EarwitnessError(f"{name}: neither made by `earwitness train sed` nor like {published.SED_ID}")
    sed.network.to(device)
    return sed


def train_variants(
    variants: Sequence[str], data_set: TrainingData, recipe: Recipe, folder: Path
) -> dict[str, CaptioningModel]:
    """One variant goes in `folder` itself; several go in a subfolder each."""
    trainer = Trainer(data_set, recipe, folder / "pretrained")
    return {
        variant: trainer.train(variant, folder / variant if variants[1:] else folder) for variant in variants
    }


def report(study: Study, *, slow_metrics: bool = False) -> str:
    """A Markdown table for each trial. A run's folder gets scores.json, and captions in DCASE's layout."""
    scorers = [external.meteor, external.spice, external.fense_no_penalty] if slow_metrics else []

    def score(written: Sequence[str], clips: Sequence[Captioned]) -> Scores:
        scores = _quick_scores(written, clips)
        for scorer in list(scorers):
            try:
                scores[scorer.__name__] = scorer(written, [clip.captions for clip in clips])
            except EarwitnessError as error:
                announce(f"left out: {error}")
                scorers.remove(scorer)
        return scores

    results: dict[Path, dict[str, dict[str, Scores]]] = {folder: {} for folder in study.runs}
    for trial, (folder, captioners) in product(study.trials, study.runs.items()):
        written = _captions(captioners, trial.clips)
        _write_captions(folder / trial.name, trial.clips, written)
        results[folder][trial.name] = {system: score(texts, trial.clips) for system, texts in written.items()}
        write_text(folder / "scores.json", json.dumps(results[folder], indent=1) + "\n")
    return "\n".join(_table(trial, [run[trial.name] for run in results.values()]) for trial in study.trials)


def _captions(captioners: Mapping[str, CaptioningModel], clips: Sequence[Captioned]) -> dict[str, list[str]]:
    written = {"constant": [CONSTANT_CAPTION] * len(clips)}
    for variant, captioner in captioners.items():
        written[variant] = caption(captioner, clips)
        if variant == "temp-tag":
            written["temp-tag-oracle"] = caption(captioner, clips, true_tags=True)
    return written


def _quick_scores(written: Sequence[str], clips: Sequence[Captioned]) -> Scores:
    references = [clip.captions for clip in clips]
    if all(clip.events is not None for clip in clips):
        order = order_against_events(written, [clip.events or () for clip in clips])
    else:
        order = order_against_captions(written, references)
    scores = caption_scores(written, references) | temporal_scores(written, references) | order
    pairs = zip(written, references, strict=True)
    scores["true_tag"] = fmean(caption_tag(said) == caption_tag(wanted[0]) for said, wanted in pairs)
    return {name: value for name, value in scores.items() if not math.isnan(value)}


def _table(trial: Trial, runs: Sequence[Mapping[str, Scores]]) -> str:
    """The mean over the runs and, where they differ, their standard deviation."""

    def cell(system: str, key: str) -> str:
        values = [run[system][key] for run in runs]
        return percent(fmean(values)) + (f" ± {percent(stdev(values))}" if len(set(values)) > 1 else "")

    keys = [key for key in _HEADINGS if all(key in scores for run in runs for scores in run.values())]
    rows = [
        [
            system,
            *(cell(system, key) for key in keys),
            f"{fmean(run[system]['order_asserted'] for run in runs):.0f}",
        ]
        for system in runs[0]
    ]
    header = ["System", *(_HEADINGS[key] for key in keys), "Orders told"]
    return f"{trial.title} ({len(trial.clips)} clips)\n\n{markdown_table(header, rows)}"


def _write_captions(folder: Path, clips: Sequence[Captioned], written: Mapping[str, Sequence[str]]) -> None:
    names = [clip.name for clip in clips]
    tables = {
        system: [("file_name", "caption_predicted"), *zip(names, captions, strict=True)]
        for system, captions in written.items()
    }
    tables["references"] = [("file_name", "caption"), *((c.name, text) for c in clips for text in c.captions)]
    for name, rows in tables.items():
        with (
            atomic_path(folder / f"{name}.csv") as path,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(rows)
