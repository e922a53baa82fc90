"""`earwitness train`: the recipes of the built-in models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from earwitness.cli import train_papers
from earwitness.cli.train_papers import Check, Data
from earwitness.errors import UsageError, needs_extra
from earwitness.io.machine import data_folder

app = typer.Typer(no_args_is_help=True, help="Train a model. Most recipes need the train extra.")
app.add_typer(train_papers.app)


@app.command()
def detector(
    output: Annotated[Path, Option("--output", "-o", help="The folder for `describe --detector`.")],
    data: Annotated[Path | None, Option(help="Holds clips/, wild/ and generated/.")] = None,
    extra: Annotated[Path | None, Option(help="More single sounds, with a manifest.csv.")] = None,
    cache: Annotated[Path, Option(help="For spectra and finished stages.")] = Path("runs/detector"),
    steps: Annotated[
        int, Option("--steps", "--picture-steps", min=10, help="Batches in the first stage.")
    ] = 12000,
    init: Annotated[Path | None, Option(help="A detector's folder, whose CNN is fine-tuned.")] = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Train the built-in kind of detector."""
    with needs_extra("train", "training a detector"):
        from earwitness.training.detector.corpus import Corpus
        from earwitness.training.detector.recipe import Recipe, train_detector

    corpus = Corpus(data_folder(data), cache, extra)
    trained = train_detector(corpus, Recipe(steps, seed, init, device), output)
    told = sum(entry.told for entry in trained.classes)
    print(f"{output}: {len(trained.classes)} classes, {told} of them told by name")


@app.command()
def encoder(output: Annotated[Path, Option("--output", "-o", help="The ONNX file.")]) -> None:
    """Cut the built-in encoder out of openai/whisper-base. Nothing is trained."""
    with needs_extra("train", "exporting the encoder"):
        from earwitness.training.detector.export import export_encoder

        export_encoder(output)


@app.command()
def teaching(
    output: Annotated[Path, Option("--output", "-o", help="The file to write: weights/teaching.npz.")],
    data: Data = None,
    clips_per_class: Annotated[int, Option(min=1, help="At most this many clips of each class.")] = 60,
    device: Annotated[str, Option(help="auto or cpu: this recipe needs no GPU.")] = "auto",
    seed: Annotated[int, Option(min=0, help="For the choice of clips and their variations.")] = 0,
) -> None:
    """Learn, from many other sounds, what stays the same between two takes of one."""
    if device not in ("auto", "cpu"):
        raise UsageError(f"this recipe runs on the CPU, not on {device}")
    with needs_extra("train", "training"):
        from earwitness.training.few_shot import train

    train(data_folder(data), clips_per_class, seed).save(output)


@app.command()
def hierarchy(
    dataset: Annotated[Path, Argument(help="A folder made by `annotate build`, or MultiAct's.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for `describe --hierarchy`.")],
    audio: Annotated[Path | None, Option(help="The recordings, to learn what the detector hears.")] = None,
    sounds: Annotated[Path | None, Option(help="With --audio: also listen for these taught sounds.")] = None,
    detector: Annotated[str, Option(help="With --audio: the detector, as in `describe`.")] = "built-in",
    clips: Annotated[Path | None, Option(help="For kitchens: the research data, to render audio.")] = None,
    check: Check = False,
    device: Annotated[str, Option(help="This recipe is small, and always runs on the CPU.")] = "auto",
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Learn the steps and activities of your own kind of place."""
    if (sounds or detector != "built-in") and not (audio or clips):
        raise UsageError("--sounds and --detector need something to listen to: add --audio")
    if check:
        from earwitness.papers.multiact.corpus import check_dataset

        check_dataset(dataset, audio)
        return
    with needs_extra("train", "training a hierarchy"):
        from earwitness.training.hierarchy.recipe import EventFinder, train
        from earwitness.training.hierarchy.scores import TITLES

    research = clips and data_folder(clips)
    examples, scores, no_input = train(dataset, output, audio, research, EventFinder(detector, sounds), seed)
    steps = sum(len(one.steps) for one in examples)
    print(f"{output}: learnt from {steps} steps in {len(examples)} recordings")
    if scores:
        print(f"\n{'On the evaluation split, in %':<44}{'model':>7}{'no input':>10}")
    for name, value in scores.items():
        print(f"{TITLES[name]:<44}{100 * value:>7.1f}{100 * no_input[name]:>10.1f}")
