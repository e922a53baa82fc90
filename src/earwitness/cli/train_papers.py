"""`earwitness train`: the recipes of Xie et al. and of Zhang et al."""

from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from earwitness.errors import UsageError, needs_extra
from earwitness.io.machine import data_folder
from earwitness.io.writes import write_text
from earwitness.papers.xie2023.training import presets

app = typer.Typer()

Output = Annotated[Path, Option("--output", "-o", help="The folder for the model. Run again to resume.")]
Data = Annotated[Path | None, Option(help="The research data.", show_default="EARWITNESS_DATA")]
Audio = Annotated[Path, Option(help="The folder with the recordings, in any subfolders.")]
Preset = Annotated[Literal["paper", "small"], Option(help="The paper's sizes, or small ones for a CPU.")]
Cache = Annotated[Path | None, Option(help="The folder for features.", show_default="OUTPUT/cache")]
Setting = Annotated[int | None, Option(min=1, help="In place of the preset's.")]
Frozen = Annotated[str | None, Option(help="A file, folder or hub id.", show_default="the authors'")]
SlowMetrics = Annotated[bool, Option("--slow-metrics", help="Add METEOR, SPICE and FENSE.")]
Check = Annotated[bool, Option("--check", help="Only read the tables and the audio. Needs no PyTorch.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps ...")]
Seed = Annotated[int, Option(min=0, help="For the weights, the batches and the augmentation.")]
Variant = Literal["baseline", "cat-prob", "attn-prob", "temp-tag", "all"]
Features = Literal["slowfast", "encoder", "scores", "events"]
Cue = Literal["activities", "subactivities", "events", "none"]
_RECIPES = (
    "tables event-classifier atten crossatten event-detector subactivity-detector sequence caption summary"
)
Recipe = StrEnum("Recipe", _RECIPES)  # type: ignore[misc]


def _with(recipe: Any, **changes: Any) -> Any:
    return replace(recipe, **{name: value for name, value in changes.items() if value is not None})


@app.command()
def sed(
    strong: Annotated[Path, Argument(help="Timed labels: audioset_train_strong.tsv, or a DCASE table.")],
    audio: Audio,
    output: Output,
    weak: Annotated[list[Path] | None, Option(help="AudioSet segments to pre-train on. Repeatable.")] = None,
    test: Annotated[Path | None, Option(help="Timed labels on which to print mAP and d-prime.")] = None,
    names: Annotated[Path | None, Option(help="mid_to_display_name.tsv, to name AudioSet's ids.")] = None,
    preset: Preset = "paper",
    epochs: Annotated[int | None, Option(min=1, help="The most epochs of each stage.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Batches in an epoch.")] = None,
    batch_size: Setting = None,
    cache: Cache = None,
    check: Check = False,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train the sound event detector of Xie et al., on weak labels and then on strong ones."""
    from earwitness.ontology.audioset import read_class_names
    from earwitness.training.recordings import Recordings, segment_rows

    recipe = presets.SMALL_SED if preset == "small" else presets.SedRecipe()
    recipe = _with(recipe, device=device, seed=seed, batch_size=batch_size)
    recipe = _with(recipe, weak_epochs=epochs, strong_epochs=epochs, steps_per_epoch=steps)
    timed = [segment_rows(path) for path in (strong, test) if path]
    tables, recordings = timed + [segment_rows(path, weak=True) for path in weak or ()], Recordings(audio)
    class_names = read_class_names(names) if names else {}
    if check:
        for table in tables:
            recordings.check(table)
        print(f"an epoch is {recipe.steps_per_epoch} batches of {recipe.batch_size} clips, drawn by class")
        return
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023.training import sed_recipe

    prepare = partial(sed_recipe.prepare, recipe=recipe, cache=cache or output / "cache")
    clips = [recordings.join(table, prepare) for table in tables]
    untimed = [clip for some in clips[len(timed) :] for clip in some]
    pretrained = sed_recipe.train(untimed, class_names, None, recipe, output / "weak") if untimed else None
    trained = sed_recipe.train(clips[0], class_names, pretrained, recipe, output)
    for name, score in sed_recipe.evaluate(trained, clips[1]).items() if test else ():
        print(f"{name}\t{score:.3f}")


@app.command()
def captioner(
    captions: Annotated[Path, Argument(help="The training table of AudioCaps or Clotho, or one like it.")],
    validation: Annotated[Path, Option(help="The table whose CIDEr-D chooses the epoch.")],
    audio: Audio,
    output: Output,
    test: Annotated[Path | None, Option(help="The table on which to print the scores.")] = None,
    variant: Annotated[Variant, Option(help="With all, each goes in a subfolder.")] = "temp-tag",
    preset: Preset = "paper",
    cnn14: Frozen = None,
    sed: Frozen = None,
    slow_metrics: SlowMetrics = False,
    epochs: Setting = None,
    batch_size: Setting = None,
    cache: Cache = None,
    check: Check = False,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train a temporal captioner of Xie et al. A small one reads the built-in detector."""
    from earwitness.training.recordings import Recordings, caption_rows, epoch_length

    if cnn14 and preset == "small":
        raise UsageError("--preset small reads the built-in detector, so it takes no --cnn14")
    recipe = presets.SMALL_CAPTIONER if preset == "small" else presets.CaptionerRecipe()
    recipe = _with(recipe, device=device, seed=seed, epochs=epochs, batch_size=batch_size)
    tables = [caption_rows(path) for path in (captions, validation, test) if path]
    recordings = Recordings(audio)
    if check:
        usable, *_ = map(recordings.check, tables)
        count = sum(len(clip.captions) for clip in usable)
        print(epoch_length(count, "captions with audio", recipe.batch_size, recipe.epochs))
        return
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023 import published
        from earwitness.papers.xie2023.training import study

    if preset == "paper":
        cnn14 = cnn14 or published.CAPTIONER_ID
        sed = None if variant == "baseline" else sed or published.SED_ID
    clips = study.read_corpus(tables, recordings, cache or output / "cache", cnn14, sed, device)
    variants = presets.VARIANTS if variant == "all" else [variant]
    print(study.run(variants, clips, {output: recipe}, slow_metrics), end="")


@app.command()
def compare_captioners(
    output: Output,
    data: Data = None,
    slow_metrics: SlowMetrics = False,
    epochs: Setting = None,
    cache: Cache = None,
    device: Device = "auto",
    seed: Seed = 0,
    seeds: Annotated[int, Option(min=1, help="How many seeds to train, for a mean and spread.")] = 1,
) -> None:
    """Train all four captioners, small, and print their scores. Its temp-tag is `--captioner temporal`."""
    with needs_extra("train", "training"):
        from earwitness.papers.xie2023.training import study

    folders = {output / f"seed-{own}" if seeds > 1 else output: own for own in range(seed, seed + seeds)}
    recipe = _with(presets.SMALL_CAPTIONER, device=device, epochs=epochs)
    recipes = {folder: replace(recipe, seed=own) for folder, own in folders.items()}
    clips = study.read_research_data(data_folder(data), cache or output / "cache", device)
    print(study.run(presets.VARIANTS, clips, recipes, slow_metrics), end="")


@app.command()
def multiact(
    recipes: Annotated[
        list[Recipe], Argument(metavar="RECIPE...", case_sensitive=False, help=f"Any of: {_RECIPES}.")
    ],
    output: Output,
    data: Annotated[Path | None, Option(help="A data set with train/, or the research data.")] = None,
    audio: Annotated[Path | None, Option(help="The recordings. Without it they are rendered.")] = None,
    preset: Preset = "paper",
    features: Annotated[Features | None, Option(help="The input: slowfast, or encoder if small.")] = None,
    slowfast: Annotated[Path | None, Option(help="The file SLOWFAST_EPIC_SOUNDS.pyth.")] = None,
    pooled: Annotated[bool, Option("--pooled", help="Give the classifiers no unpooled maps.")] = False,
    context: Annotated[int, Option(min=0, help="Steps in a sequence example; 0 is all.")] = 2,
    cue: Annotated[Cue, Option(help="The level of the cue.")] = "subactivities",
    bart: Annotated[str | None, Option(help="A pretrained BART: a folder or a model hub id.")] = None,
    positions: Annotated[bool, Option(help="Add position encodings to the captioner's audio.")] = True,
    meteor: Annotated[bool, Option("--meteor", help="Add METEOR to the tables; needs Java.")] = False,
    epochs: Setting = None,
    folds: Annotated[int, Option(min=1, help="Cross-validation folds; 1 uses validation alone.")] = 3,
    cache: Cache = None,
    check: Check = False,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train the long-recording models of Zhang et al.; `tables` trains all and prints Tables 2 to 5."""
    data, cache = data_folder(data), cache or output / "cache"
    features = features or ("encoder" if preset == "small" and not slowfast else "slowfast")
    from earwitness.papers.multiact.corpus import Options, check_recipes
    from earwitness.training.reporting import percent

    options = Options.model_validate(locals() | {"cue": None if cue == "none" else cue})
    if "tables" in recipes and len(recipes) > 1:
        raise UsageError("tables trains every model, so name no other recipe with it")
    if check:
        check_recipes(options, list(map(str, list(Recipe)[1:] if "tables" in recipes else recipes)), context)
        return
    with needs_extra("train", "train multiact"):
        from earwitness.papers.multiact.tables import Experiment, Tables

    if "tables" in recipes:
        text = ""
        for part in Tables(options, meteor=meteor):
            print(part, end="\n\n", flush=True)
            write_text(output / "tables.md", text := f"{text}{part}\n\n")
        return
    experiment = Experiment(options)
    for recipe in map(str, recipes):
        for split, scores in experiment.train(recipe, context or None).scores.items():
            figures = ", ".join(f"{name} {percent(value)}" for name, value in scores.items())
            print(f"{recipe}, {split}, from {options.input_name}: {figures}", flush=True)
