"""Each network of the two papers, at its paper's size, learns a handful of examples by heart.

A recipe that merely takes steps fails here. The examples are synthetic, and each score is on the examples
that were trained on, so none says anything about accuracy. The frozen networks (Cnn14 and Auditory SlowFast)
are trained by neither paper: random features of their width stand in for their output.

Usage: python benchmarks/overfit.py [NAME ...]      It prints the table of docs/results/overfit.md.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from earwitness.captioning.temporal import spell
from earwitness.formats.multiact import AnnotatedActivity, AnnotatedEvent, AnnotatedStep
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact.classification import MAP_SIZES
from earwitness.papers.multiact.corpus import Options, Recording
from earwitness.papers.multiact.experiment import RECIPES, CrossValidation
from earwitness.papers.multiact.features import FeatureTrack, SlowFastFeatures
from earwitness.papers.xie2023.captioner import Shape, stack
from earwitness.papers.xie2023.sed import Sed, SedConfig
from earwitness.papers.xie2023.training import captioner_recipe, sed_recipe
from earwitness.papers.xie2023.training.presets import VARIANTS, CaptionerRecipe, SedRecipe
from earwitness.timeline import Event

CAPTIONS = (
    "a dog barks followed by a man speaking",
    "a man speaks followed by a dog barking",
    "rain falls while thunder rumbles",
    "rain falls while birds chirp",
    "a toilet flushes",
    "a door slams",
)
TEXTS = (
    "Someone opens a cupboard, takes out a pan, puts it on the stove and fries two eggs in it.",
    "Someone opens a drawer, takes out a knife, cuts an onion and puts the pieces in a bowl.",
    "Someone turns on the tap, scrubs the plates, rinses them and leaves them on the rack to dry.",
    "Someone turns on the kettle, waits for the water to boil and pours it slowly into a large cup.",
)
PASS_MARK = 0.9


def noise(key: object, *shape: int) -> torch.Tensor:
    """The same positive numbers for the same key, as a frozen network gives after its last ReLU."""
    return torch.from_numpy(np.random.default_rng(list(repr(key).encode())).normal(size=shape)).float().relu()


def sed(steps: int, folder: Path) -> tuple[torch.nn.Module, float]:
    """Cnn8-BiGRU on clips of 1.92 s, each with two of four tones. The score is mAP over segments."""
    seconds = np.arange(61440) / 32000
    clips = []
    for first, second in [(0, 1), (1, 2), (2, 3), (3, 0), (1, 0), (3, 2)]:
        samples = 0.1 * np.sin(2 * np.pi * 400 * 2.0 ** np.where(seconds < 0.96, first, second) * seconds)
        events = [Event(label=str(first), start=0, end=0.96), Event(label=str(second), start=0.96, end=1.92)]
        clips.append(
            sed_recipe.Labelled(Sound.of(samples.astype(np.float32)), (str(first), str(second)), events)
        )
    recipe = SedRecipe(batch_size=4, steps_per_epoch=steps, strong_epochs=1)
    model = sed_recipe.train(clips * 2, {}, None, recipe, folder)
    return model.network, sed_recipe.evaluate(model, clips)["map"]


def captioner(variant: str, steps: int, folder: Path) -> tuple[torch.nn.Module, float]:
    """With a vocabulary of the paper's size. The score is the share of captions given word for word."""
    extractor = FeatureExtractor("noise", 32000, 0.32, Shape.frame_width, torch.from_numpy)
    detector = Sed(SedConfig(labels=list(map(str, range(Shape.classes))), ids=[None] * Shape.classes))
    clips = []
    for text in CAPTIONS:
        known = {"noise": {"frames": noise(text, 8, Shape.frame_width)}}
        known[detector.name] = {"scores": noise(text, 8, Shape.classes).tanh()}
        clips.append(captioner_recipe.Captioned(text, Sound(text, np.zeros, known=known), [text]))
    corpus = captioner_recipe.Corpus(clips * steps, [], extractor, detector)
    words = corpus.vocabulary()
    words += map(str, range(Shape.words - len(words)))
    recipe = CaptionerRecipe(epochs=1, batch_size=len(clips), final_rate=1e-4)
    model = captioner_recipe.train(
        captioner_recipe.untrained(variant, corpus, recipe, words), corpus, recipe, folder
    )
    # Greedy: with three beams, the authors' rule stops once three unlikely ones end, which can cut a caption.
    encoded = [stack([model.encode(*clip.draw(clip.name, np.random.default_rng()))]) for clip in clips]
    written = [spell(model.network.cpu().search(clip, beams=1), words) for clip in encoded]
    return model.network, float(np.mean(np.array(written) == CAPTIONS))


class NoiseFeatures(SlowFastFeatures):
    def vectors(self, track, spans, augment=False):
        return torch.stack([track.span(*span).mean(0) for span in spans])

    def maps(self, track, spans):
        return torch.stack([noise(span, sum(MAP_SIZES)) for span in spans])


def recordings() -> list[Recording]:
    """Four recordings of one activity, with three sub-activities of two events, of unequal lengths."""
    rng, made, names = np.random.default_rng(0), [], read_taxonomy().names("subactivities")
    event_names = read_taxonomy().names("events")
    for number, text in enumerate(TEXTS):
        edges = np.cumsum([0, *rng.uniform(1, 2.5, 6)]).tolist()
        events = [
            AnnotatedEvent(class_id=label, label=event_names[label], start=edges[at], end=edges[at + 1])
            for at, label in enumerate(rng.permutation(8)[:6].tolist())
        ]
        steps = [
            AnnotatedStep(
                class_id=label, label=names[label], start=pair[0].start, end=pair[1].end, events=pair
            )
            for at, label in enumerate(rng.permutation(6)[:3].tolist())
            for pair in [events[2 * at : 2 * at + 2]]
        ]
        fields = {"class_id": number % 3, "label": "Cook", "caption": text, "subactivities": steps}
        made.append(
            Recording(
                str(number), "train", [AnnotatedActivity(recording="", start=0, end=edges[-1], **fields)]
            )
        )
        frames = [
            noise((number, event.start), 2304).expand(round(5 * event.end) - round(5 * event.start), -1)
            for event in events
        ]
        made[-1].track = FeatureTrack(torch.cat(frames))
    return made


def multiact(name: str, metric: str, changes: dict, folder: Path) -> tuple[torch.nn.Module, float]:
    options = Options(data=folder, output=folder, cache=folder, features="slowfast", folds=1)
    task = RECIPES[name](source=NoiseFeatures(read_taxonomy()), **options.settings(name) | changes)
    examples = recordings()
    CrossValidation(task, name, options).train(examples, folder)
    with torch.no_grad():
        model, scores = task.model, task.measure(examples)
    return model, 1 - scores["aer"] if metric == "1 - AER" else min(scores[key] for key in metric.split(", "))


BOTH_LEVELS = "sub-activity.top_1, activity.top_1"
# The moving average of the weights would need thousands of steps to forget its start. BART gets five
# times the paper's rate, to save steps.
RUNS = {
    "sed": ("mAP", partial(sed, 150)),
    **{
        variant: ("captions exact", partial(captioner, variant, 100 if "prob" in variant else 300))
        for variant in VARIANTS
    },
    **{
        name: (metric, partial(multiact, name, metric, changes))
        for name, metric, changes in [
            ("event-classifier", "event.top_1", {"epochs": 300}),
            ("atten", BOTH_LEVELS, {"epochs": 20}),
            ("crossatten", BOTH_LEVELS, {"epochs": 30}),
            ("event-detector", "mean", {"epochs": 60, "ema_decay": None}),
            ("subactivity-detector", "mean", {"epochs": 50, "ema_decay": None}),
            ("sequence", "1 - AER", {"epochs": 150}),
            ("caption", "rouge_l", {"epochs": 40, "rate": 1e-4, "most_tokens": 40}),
        ]
    },
}


def main() -> None:
    print("| Network | Parameters | Score on its examples | CPU seconds |\n| --- | --: | --- | --: |")
    failed = []
    for name in sys.argv[1:] or RUNS:
        (metric, run), began = RUNS[name], time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            network, score = run(Path(folder))
        millions = sum(weights.numel() for weights in network.parameters()) / 1e6
        print(
            f"| `{name}` | {millions:.1f} M | {metric} {score:.2f} | {time.process_time() - began:.0f} |",
            flush=True,
        )
        failed += [name] * (score < PASS_MARK)
    sys.exit(f"not learnt: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
