"""Trains variants of the captioner on the same data, and scores them as Table 2 of Xie et al. does."""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from earwitness.datasets.captions import CaptionedClip, read_captions
from earwitness.errors import EarwitnessError
from earwitness.files import atomic_path, write_text
from earwitness.metrics.captions import caption_scores
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.metrics.temporal import temporal_scores
from earwitness.training import loop
from earwitness.training.captioning import captioner_recipe, features, published
from earwitness.training.captioning.captioner_recipe import Captioned, Recipe, caption
from earwitness.training.captioning.features import Front, Sound
from earwitness.training.captioning.recordings import Recordings
from earwitness.training.captioning.systems import Captioner, Sed

# It has a word of sequence, so its ACC_temp and F1_temp are those of always answering "sequential".
CONSTANT_CAPTION = "a man speaks followed by a woman speaking"
_COLUMNS = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider_d": "CIDEr",
    "acc_temp": "ACC_temp",
    "f1_temp": "F1_temp",
    "order_precision": "Order P",
    "order_recall": "Order R",
}


@dataclass(frozen=True)
class Trial:
    """Clips to test on. `name` is for files; `title` says what the audio is."""

    name: str
    title: str
    clips: Sequence[Captioned]


@dataclass(frozen=True)
class Tables:
    training: Path
    validation: Path
    test: Path | None


def train_on_tables(
    tables: Tables,
    audio: Recordings,
    variants: Sequence[str],
    cnn14: str | None,
    sed_name: str | None,
    recipe: Recipe,
    folder: Path,
) -> str:
    """Train from AudioCaps' or Clotho's tables, on `cnn14` or else the built-in encoder. Gives the report."""
    for variant in variants:
        captioner_recipe.check_variant(variant, sed_name is not None)
    device = loop.start(recipe.seed, recipe.device)
    rows = {path: read_captions(path) for path in (tables.training, tables.validation, tables.test) if path}
    front = published.load_cnn14(cnn14, device) if cnn14 else features.built_in_front()
    sed = None
    if sed_name and list(variants) != ["baseline"]:
        if not isinstance(sed := published.load_detector(sed_name, named=False), Sed):
            raise EarwitnessError(
                f"{sed_name}: not a detector made by `earwitness train sed` or laid out as {published.SED_ID}"
            )
        sed.network.to(device)

    def prepare(sound: Sound, clip: CaptionedClip) -> Captioned:
        sound.frames(front)
        return Captioned(clip.name, sound, clip.captions)

    clips = {
        path: audio.join(path, [(c.name, c.start_seconds, c) for c in table if c.captions], prepare)
        for path, table in rows.items()
    }
    captioners = train_variants(
        variants, clips[tables.training], clips[tables.validation], front, sed, recipe, folder
    )
    return (
        report(captioners, [Trial("test", tables.test.name, clips[tables.test])], folder)
        if tables.test
        else ""
    )


def train_variants(
    variants: Sequence[str],
    training: Sequence[Captioned],
    validation: Sequence[Captioned],
    front: Front,
    sed: Sed | None,
    recipe: Recipe,
    folder: Path,
) -> dict[str, Captioner]:
    """One variant goes in `folder` itself; several go in a subfolder each."""
    return {
        variant: captioner_recipe.train(
            variant,
            training,
            validation,
            front,
            sed,
            recipe,
            folder / variant if len(variants) > 1 else folder,
        )
        for variant in variants
    }


def report(captioners: Mapping[str, Captioner], trials: Sequence[Trial], folder: Path) -> str:
    """A Markdown table for each trial. `folder` gets scores.json, and the captions in the DCASE layout."""
    results = {}
    for trial in trials:
        said = {"constant": [CONSTANT_CAPTION] * len(trial.clips)}
        for variant, captioner in captioners.items():
            if variant != "temp-tag" or captioner.sed:
                said[variant] = caption(captioner, trial.clips)
            if variant == "temp-tag":
                said["temp-tag-oracle"] = caption(captioner, trial.clips, told_tags=True)
        _write_captions(folder / trial.name, trial.clips, said)
        results[trial.name] = {system: _score(captions, trial.clips) for system, captions in said.items()}
    write_text(folder / "scores.json", json.dumps(results, indent=1) + "\n")
    return "\n".join(_table(trial, results[trial.name]) for trial in trials)


def _score(said: Sequence[str], clips: Sequence[Captioned]) -> dict[str, float]:
    references = [clip.captions for clip in clips]
    events = [clip.events for clip in clips if clip.events is not None]
    order = (
        order_against_events(said, events)
        if len(events) == len(clips)
        else order_against_captions(said, references)
    )
    scores = caption_scores(said, references) | temporal_scores(said, references) | order
    return {name: value for name, value in scores.items() if not math.isnan(value)}


def _table(trial: Trial, systems: Mapping[str, Mapping[str, float]]) -> str:
    rows = [["System", *_COLUMNS.values(), "Orders told"]]
    for system, scores in systems.items():
        rows.append(
            [system, *(f"{100 * scores[key]:.1f}" for key in _COLUMNS), f"{scores['order_asserted']:.0f}"]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    lines = [" | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return f"{trial.title} ({len(trial.clips)} clips)\n\n" + "".join(f"| {line} |\n" for line in lines)


def _write_captions(folder: Path, clips: Sequence[Captioned], said: Mapping[str, Sequence[str]]) -> None:
    names = [clip.name for clip in clips]
    tables = {
        system: [("file_name", "caption_predicted"), *zip(names, captions, strict=True)]
        for system, captions in said.items()
    }
    tables["references"] = [("file_name", "caption"), *((c.name, text) for c in clips for text in c.captions)]
    for name, rows in tables.items():
        with (
            atomic_path(folder / f"{name}.csv") as path,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(rows)
