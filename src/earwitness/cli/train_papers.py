"""`earwitness train`: the recipes of Xie et al. and of Zhang et al."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from earwitness.errors import UsageError, needs_extra
from earwitness.io.machine import data_folder
from earwitness.io.writes import write_text

app = typer.Typer()


class Preset(StrEnum):
    PAPER = "paper"
    SMALL = "small"


class Variant(StrEnum):
    BASELINE = "baseline"
    CAT_PROB = "cat-prob"
    ATTN_PROB = "attn-prob"
    TEMP_TAG = "temp-tag"
    ALL = "all"


Output = Annotated[Path, Option("--output", "-o", help="The folder for the model. Run again to resume.")]
Audio = Annotated[Path, Option(help="The folder with the recordings, in any subfolders.")]
Size = Annotated[Preset, Option(help="The paper's sizes, or small ones on the built-in models.")]
Cache = Annotated[Path | None, Option(help="The folder for features.", show_default="OUTPUT/cache")]
Epochs = Annotated[int | None, Option(min=1, help="In place of the preset's.")]
BatchSize = Annotated[int | None, Option(min=1, help="In place of the preset's.")]
SlowMetrics = Annotated[bool, Option("--slow-metrics", help="Add METEOR, SPICE and FENSE.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps ...")]
Seed = Annotated[int, Option(min=0, help="For the weights, the batches and the augmentation.")]


def _given(**changes: Any) -> dict[str, Any]:
    return {name: value for name, value in changes.items() if value is not None}


@app.command()
def sed(
    strong: Annotated[Path, Argument(help="Timed labels: audioset_train_strong.tsv, or a DCASE table.")],
    audio: Audio,
    output: Output,
    weak: Annotated[list[Path] | None, Option(help="AudioSet segments to pre-train on. Repeatable.")] = None,
    test: Annotated[Path | None, Option(help="Timed labels on which to print mAP and d-prime.")] = None,
    names: Annotated[Path | None, Option(help="mid_to_display_name.tsv, to name AudioSet's ids.")] = None,
    preset: Size = Preset.PAPER,
    epochs: Annotated[int | None, Option(min=1, help="The most of each stage.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Batches in an epoch.")] = None,
    batch_size: BatchSize = None,
    cache: Cache = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train the sound event detector of Xie et al., on weak labels and then on strong ones."""
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023.training import sed_recipe
        from earwitness.training.recordings import Recordings

    changes = _given(weak_epochs=epochs, strong_epochs=epochs, steps_per_epoch=steps, batch_size=batch_size)
    defaults = sed_recipe.SMALL if preset is Preset.SMALL else sed_recipe.Recipe()
    recipe = replace(defaults, device=device, seed=seed, **changes)
    recordings = Recordings(audio, cache or output / "cache")
    scores = sed_recipe.train_on_audioset(strong, weak or [], test, names, recordings, recipe, output)
    for name, score in scores.items():
        print(f"{name}\t{score:.3f}")


@app.command()
def captioner(
    captions: Annotated[Path, Argument(help="The training table of AudioCaps or Clotho, or one like it.")],
    validation: Annotated[Path, Option(help="The table whose CIDEr-D chooses the epoch.")],
    audio: Audio,
    output: Output,
    test: Annotated[Path | None, Option(help="The table on which to print the scores.")] = None,
    variant: Annotated[Variant, Option(help="With all, each goes in a subfolder.")] = Variant.TEMP_TAG,
    preset: Size = Preset.PAPER,
    cnn14: Annotated[str | None, Option(help="File, folder or hub id.", show_default="the authors'")] = None,
    sed: Annotated[
        str | None, Option(help="File, folder or hub id.", show_default="the authors'; built-in if small")
    ] = None,
    slow_metrics: SlowMetrics = False,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    cache: Cache = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train a temporal captioner of Xie et al."""
    if cnn14 and preset is Preset.SMALL:
        raise UsageError("--preset small reads the built-in detector, so it takes no --cnn14")
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023 import published
        from earwitness.papers.xie2023.temporal_captioner import VARIANTS
        from earwitness.papers.xie2023.training import captioner_recipe, study
        from earwitness.training.recordings import Recordings

    defaults = captioner_recipe.SMALL
    if preset is Preset.PAPER:
        defaults = captioner_recipe.Recipe()
        cnn14, sed = cnn14 or published.CAPTIONER_ID, sed or published.SED_ID
    recipe = replace(defaults, device=device, seed=seed, **_given(epochs=epochs, batch_size=batch_size))
    variants = VARIANTS if variant is Variant.ALL else [variant.value]
    recordings = Recordings(audio, cache or output / "cache")
    sources = study.Sources(captions, validation, test, recordings, cnn14, sed)
    trained = study.train_on_tables(variants, sources, recipe, output)
    print(study.report(trained, slow_metrics=slow_metrics), end="")


@app.command()
def compare_captioners(
    output: Output,
    data: Annotated[Path | None, Option(help="The research data.", show_default="EARWITNESS_DATA")] = None,
    scenes: Annotated[
        int | None, Option(min=2, help="How many to train on.", show_default="one a caption")
    ] = None,
    slow_metrics: SlowMetrics = False,
    epochs: Epochs = None,
    cache: Cache = None,
    device: Device = "auto",
    seed: Seed = 0,
    seeds: Annotated[int, Option(min=1, help="How many to train from, for the mean and the spread.")] = 1,
) -> None:
    """Train all four captioners, small, and print their scores on rendered and real audio."""
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023.training import captioner_recipe, comparison, study

    recipe = replace(captioner_recipe.SMALL, device=device, seed=seed, **_given(epochs=epochs))
    trained = comparison.compare(data_folder(data), scenes, seeds, recipe, cache or output / "cache", output)
    print(study.report(trained, slow_metrics=slow_metrics), end="")


class Recipe(StrEnum):
    TABLES = "tables"
    EVENT_CLASSIFIER = "event-classifier"
    ATTEN = "atten"
    CROSSATTEN = "crossatten"
    EVENT_DETECTOR = "event-detector"
    SUBACTIVITY_DETECTOR = "subactivity-detector"
    SEQUENCE = "sequence"
    CAPTION = "caption"
    SUMMARY = "summary"


@app.command()
def multiact(
    recipes: Annotated[
        list[Recipe],
        Argument(metavar="RECIPE...", case_sensitive=False, help=f"Any of: {', '.join(Recipe)}."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for `describe --hierarchy`.")],
    data: Annotated[
        Path | None, Option(help="A data set with train/, or the folder with multiact/ and clips/.")
    ] = None,
    audio: Annotated[
        Path | None, Option(help="The recordings, audio or video. Without it they are rendered.")
    ] = None,
    preset: Annotated[Literal["paper", "small"], Option(help="The sizes; small fits a CPU.")] = "paper",
    features: Annotated[
        Literal["slowfast", "encoder", "scores", "events"] | None,
        Option(help="What the models read. Default: slowfast, or encoder with the small preset."),
    ] = None,
    slowfast: Annotated[Path | None, Option(help="The file SLOWFAST_EPIC_SOUNDS.pyth.")] = None,
    pooled: Annotated[bool, Option("--pooled", help="Give the classifiers no unpooled maps.")] = False,
    context: Annotated[int, Option(min=0, help="Steps in a sequence example; 0 is all.")] = 2,
    cue: Annotated[
        Literal["activities", "subactivities", "events", "none"], Option(help="The level of the cue.")
    ] = "subactivities",
    bart: Annotated[str | None, Option(help="A pretrained BART: a folder or a model hub id.")] = None,
    positions: Annotated[bool, Option(help="Tell the captioner the order of the audio.")] = True,
    meteor: Annotated[bool, Option("--meteor", help="Add METEOR to the tables; needs Java.")] = False,
    epochs: Annotated[int | None, Option(min=1, help="In place of the preset's.")] = None,
    folds: Annotated[int, Option(min=1, help="Of cross-validation; 1 is validation alone.")] = 3,
    cache: Annotated[Path | None, Option(help="For features and audio. Default: OUTPUT/cache.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, mps and so on.")] = "auto",
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Train the long-recording models of Zhang et al.; `tables` trains all and prints Tables 2 to 5."""
    if Recipe.TABLES in recipes and len(recipes) > 1:
        raise UsageError("tables trains every model, so name no other recipe with it")
    with needs_extra("train", "train multiact"):
        from earwitness.papers.multiact.training.recipes import Experiment, Options
        from earwitness.papers.multiact.training.tables import Tables
        from earwitness.training.reporting import percent

        options = Options(
            data=data_folder(data),
            output=output,
            cache=cache or output / "cache",
            features=features or ("encoder" if preset == "small" and not slowfast else "slowfast"),
            preset=preset,
            audio=audio,
            slowfast=slowfast,
            cue=None if cue == "none" else cue,
            bart=bart,
            positions=positions,
            pooled=pooled,
            epochs=epochs,
            folds=folds,
            seed=seed,
            device=device,
        )
        if Recipe.TABLES in recipes:
            parts = []
            for part in Tables(options, meteor=meteor):
                print(part, end="\n\n", flush=True)
                parts.append(part)
                write_text(output / "tables.md", "\n\n".join(parts) + "\n")
            return
        experiment = Experiment(options)
        for recipe in recipes:
            for split, scores in experiment.train(recipe, context or None).scores.items():
                figures = ", ".join(f"{name} {percent(value)}" for name, value in scores.items())
                print(f"{recipe}, {split}, from {options.input_name}: {figures}", flush=True)
