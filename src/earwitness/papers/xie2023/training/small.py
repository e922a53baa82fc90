"""Not in the paper: how the small captioners learn with little audio. This made `--captioner temporal`.

1. One network is trained on captions alone, with simulated detector scores.
2. Each variant starts from it, and follows the paper's recipe on the clips that have audio, mixed with some
   of the captions from the first stage.
3. A copy of temp-tag learns to choose among true sentences, and is exported to ONNX. The likeliest wording of
   a sound is often the vaguest, so self-critical training (Rennie et al., 2017) draws several of the allowed
   sentences for each passage, and favours those with the higher CIDEr-D.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earwitness.captioning import temporal
from earwitness.captioning.beam_search import END, FIRST, PAD, Words
from earwitness.captioning.paraphrases import Paraphraser, Trie, follow
from earwitness.captioning.passages import relate, replay
from earwitness.captioning.relations import caption_tag
from earwitness.captioning.temporal import SCORE_STEPS, in_steps
from earwitness.io.writes import atomic_path
from earwitness.metrics.captions import cider_d, tokenise
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.ontology.classes import ancestors
from earwitness.papers.xie2023 import captioner
from earwitness.papers.xie2023.captioner import CaptioningModel, Clips, Encoded, TemporalCaptioner, stack
from earwitness.papers.xie2023.sed import Sed, events_in
from earwitness.papers.xie2023.training.captioner_recipe import Captioned, Corpus, train, untrained
from earwitness.papers.xie2023.training.presets import CaptionerRecipe
from earwitness.training.detector.labels import most_specific, named_in, with_ancestors
from earwitness.training.loop import shuffled_batches

THROUGHOUT = 0.25  # the chance that a sound lasts past its own stage of the caption
UNNAMED = 0.6  # the mean number of sounds that a caption leaves out
ERROR_LOGITS, BIAS_LOGITS = 1.2, 0.6  # deviations of the error in each class, and in all alike

_THEN = re.compile(r"\b(?:followed by|then|before|after which)\b")

MOST_WORDS, MOST_DONORS = 1500, 5000
REHEARSED = 3  # captions without audio for each clip with audio, in the second stage
CLIP_SECONDS, BATCH, DRAWS, RATE = 10.0, 64, 4, 1e-3  # of the third stage
_MEMORY = ["memory", "memory_keys", "padding", "clip", "first_input"]  # the ONNX encoder's outputs


class ScoreSimulator:
    """Each sound of a caption borrows the (steps, labels) scores of a donor clip whose captions name it.

    So it comes with a real rhythm, and with the classes that the detector confuses it with.
    """

    def __init__(self, labels: Sequence[str], donors: Iterable[tuple[np.ndarray, Sequence[str]]]) -> None:
        self._silence = np.zeros((SCORE_STEPS, len(labels)), np.float32)
        # Every class starts with a constant track, since a rare one may have no donor.
        families = {label: np.isin(labels, [label, *ancestors(label)]) for label in labels}
        self._tracks = {label: [self._silence + np.float32(0.5) * own] for label, own in families.items()}
        for scores, captions in donors:
            named = named_in(captions) & self._tracks.keys()
            for label in most_specific(named):
                others = with_ancestors(named) - with_ancestors([label])
                self._tracks[label].append(scores * ~np.isin(labels, list(others)))
        self._all = [track for tracks in self._tracks.values() for track in tracks]

    def scores(self, caption: str, rng: np.random.Generator) -> np.ndarray:
        """(steps, labels). The caption's stages, split at words like "then", get random durations."""
        scores, stages = self._silence.copy(), _stages(caption)
        shares = np.cumsum([0, *rng.uniform(1, 3, len(stages))])
        edges = shares / shares[-1] * SCORE_STEPS
        for stage, opens, closes in zip(stages, edges, edges[1:], strict=False):
            for tracks in filter(None, map(self._tracks.get, stage)):
                first, last = int(opens), SCORE_STEPS if rng.random() < THROUGHOUT else int(np.ceil(closes))
                _add(scores[first:last], tracks[rng.integers(len(tracks))] * rng.beta(1.5, 0.7))
        for _ in range(rng.poisson(UNNAMED)):
            _add(scores, self._all[rng.integers(len(self._all))] * rng.beta(1, 2))
        return scores


def _add(scores: np.ndarray, track: np.ndarray) -> None:
    """Mix a track into the scores in place, shortening it to their length."""
    starts = np.arange(len(scores)) * len(track) // len(scores)
    np.maximum(scores, np.maximum.reduceat(track, starts) if len(scores) < len(track) else track, out=scores)


@cache
def _stages(caption: str) -> list[tuple[str, ...]]:
    return [most_specific(named_in([stage])) for stage in _THEN.split(caption.lower())]


@dataclass(frozen=True, kw_only=True)
class Scored(Captioned):
    """A clip whose scores get new errors at each draw. With a `simulator`, they are made from the caption."""

    extractor: FeatureExtractor = field(repr=False)
    simulator: ScoreSimulator | None = field(default=None, repr=False)
    untagged_share: float = 0.0
    events_share: float = 0.4  # The ONNX captioner is given scores that are drawn from events.

    def draw(self, caption: str, rng: np.random.Generator) -> tuple[Sound, int]:
        made = self.simulator
        scores = made.scores(caption, rng) if made else in_steps(self.sound.frames(self.extractor).numpy())
        tag = captioner.NO_TAG if rng.random() < self.untagged_share else caption_tag(caption)
        # The detector was trained on most donors, and is less sure of other audio: add errors to the odds.
        odds = np.exp(rng.normal(rng.normal(0, BIAS_LOGITS), ERROR_LOGITS, scores.shape[1]), dtype=np.float32)
        scores = scores * odds / (1 - scores + scores * odds)
        if rng.random() < self.events_share:  # As events, each sure class is at its peak while it sounds.
            peaks = scores.max(axis=0)
            scores = peaks * ((scores > peaks / 2) & (peaks > 0.4))
        return self.sound.with_frames(self.extractor.name, scores), tag


def train_small(folders: dict[str, Path], corpus: Corpus, recipe: CaptionerRecipe, shared: Path) -> Iterator:
    """Yields each variant and its model, trained in its folder. The first stage goes in `shared`."""
    extractor, silence, random = corpus.extractor, Sound.of(np.zeros(0)), Random(recipe.seed)
    donors = random.sample(corpus.training, min(MOST_DONORS, len(corpus.training)))
    tracks = ((in_steps(clip.sound.frames(extractor).numpy()), clip.captions) for clip in donors)
    simulator = ScoreSimulator(extractor.labels, tracks)
    recorded = [Scored(**vars(clip), extractor=extractor) for clip in corpus.training]
    simulated = [Scored("", silence, [t], extractor=extractor, simulator=simulator) for t in corpus.texts]
    # Half of the captions start from their tag and half from the start token, to favour no variant.
    first = Corpus([replace(c, untagged_share=0.5, events_share=0) for c in simulated], [], extractor, None)
    stage = replace(recipe, epochs=2 * recipe.epochs - 1, peak_rate=5e-3, final_rate=4e-4, final_truth_rate=1)
    words = first.vocabulary(MOST_WORDS)
    pretrained = train(untrained("temp-tag", first, stage, words), first, stage, shared)
    rehearsed = random.sample(simulated, min(REHEARSED * len(recorded), len(simulated)))
    for variant, folder in folders.items():
        model = untrained(variant, corpus, recipe, words)
        inherit(model.network, pretrained.network)
        # Only the built-in detector's probabilities can be simulated.
        clips = recorded if variant.endswith("prob") and isinstance(corpus.sed, Sed) else recorded + rehearsed
        model = train(model, corpus._replace(training=clips), recipe, folder)
        if variant == "temp-tag":
            tuned = replace(model, network=deepcopy(model.network))
            tune_self_critically(tuned, clips, recipe.seed)
            export(tuned, folder / "onnx")
        yield variant, model


@torch.no_grad()
def inherit(network: TemporalCaptioner, pretrained: TemporalCaptioner) -> None:
    """Copy the weights that both networks have. The extra columns of cat-prob's attention start at 0."""
    known = pretrained.state_dict()
    for name, weights in network.state_dict().items():
        if name in known:
            weights.zero_()[..., : known[name].shape[-1]] = known[name]


def tune_self_critically(model: CaptioningModel, clips: Sequence[Scored], seed: int) -> None:
    """One epoch, in place and on the CPU. The clips' scores become events as in `describe`."""
    rng, labels, examples = np.random.default_rng(seed), model.extractor.labels, []
    paraphraser = Paraphraser({word: index for index, word in enumerate(model.words)})
    for clip in clips:
        sound, _ = clip.draw(clip.captions[0], rng)
        scores, references = sound.frames(model.extractor), list(map(tokenise, clip.captions))
        for passage in relate(replay(events_in(scores, labels, CLIP_SECONDS / len(scores)))):
            from_events = sound.with_frames(model.extractor.name, temporal.scores_of(passage, labels))
            examples.append((model.encode(from_events, passage.tag), paraphraser.pieces(passage), references))
    optimiser = torch.optim.Adam((network := model.network.cpu().eval()).parameters(), RATE)
    torch.manual_seed(seed)
    for batch in shuffled_batches(examples, BATCH, rng):
        encoded, pieces, wanted = zip(*batch, strict=True)
        texts, log_chances = _draw(network, stack(encoded), pieces * DRAWS)
        draws = (texts[first : first + len(batch)] for first in range(0, len(texts), len(batch)))
        rewards = torch.tensor([cider_d(said, wanted) for said in draws])
        optimiser.zero_grad()
        (-(rewards - rewards.mean(0)).flatten() * log_chances).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()


def _draw(network: TemporalCaptioner, clips: Clips, pieces: Sequence[list[Trie]]) -> tuple[list, Tensor]:
    """DRAWS allowed sentences for each clip, as tokens, and their log-probabilities among those allowed."""
    encoded = Encoded(*(torch.cat([part] * DRAWS) for part in network.encode(clips)))
    sentences: list[Words] = [() for _ in pieces]
    going, log_chances = torch.arange(len(pieces)), torch.zeros(len(pieces))
    words, state = torch.full_like(going, FIRST), torch.zeros_like(encoded.clip)
    while len(going):
        state = network.step(Encoded(*(part[going] for part in encoded)), words, state)
        allowed = [torch.tensor(follow(pieces[at], sentences[at])[0]) for at in going.tolist()]
        choices = pad_sequence(allowed, True, PAD)
        logs = network.classifier(state).gather(1, choices).masked_fill(choices == PAD, -1e4).log_softmax(1)
        picks = torch.multinomial(logs.exp(), 1)
        log_chances = log_chances.index_add(0, going, logs.gather(1, picks)[:, 0])
        words = choices.gather(1, picks)[:, 0]
        for at, word in zip(going.tolist(), words.tolist(), strict=True):
            sentences[at] += (word,)
        going, state, words = going[words != END], state[words != END], words[words != END]
    return [tokenise(follow(*pair)[1]) for pair in zip(pieces, sentences, strict=True)], log_chances


def export(model: CaptioningModel, folder: Path) -> None:
    """Write the two ONNX files that captioning/temporal.py runs, and the PyTorch weights beside them."""
    model.save(folder)
    network, labels = model.network.cpu(), model.extractor.labels
    notes = temporal.Vocabulary(labels=list(labels), words=model.words, width=network.shape.width)

    def encode(frames: Tensor, tag: Tensor) -> list[Tensor]:
        encoded = network.encode(Clips(frames[None], torch.tensor([SCORE_STEPS]), frames, tag))
        return [getattr(encoded, name) for name in _MEMORY]

    def decode(words: Tensor, state: Tensor, memory: Tensor, keys: Tensor, *rest: Tensor) -> list[Tensor]:
        state = network.step(Encoded(memory, keys, memory, keys, *rest), words, state)
        return [network.classifier(state), state]

    def write(name: str, function: Callable, inputs: dict[str, Tensor], outputs: list[str]) -> None:
        module: Any = torch.nn.ModuleList([network]).eval()
        module.forward = function
        beams = {name: {0: "beams"} for name in ("words", "state", "logits", "next_state")}
        names: Any = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": beams}
        # The exporter warns about batches of several clips, which are never run.
        with atomic_path(folder / name) as partial, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, tuple(inputs.values()), str(partial), dynamo=False, **names)
            graph = onnx.load_from_string(partial.read_bytes())
            onnx.helper.set_model_props(graph, {"earwitness": notes.model_dump_json()})
            partial.write_bytes(graph.SerializeToString())

    clip = {"frames": torch.zeros(SCORE_STEPS, len(labels)), "tag": torch.tensor([0])}
    write(temporal.ENCODER_FILE, encode, clip, _MEMORY)
    step = {"words": torch.tensor([4, 4]), "state": torch.zeros(2, notes.width)}
    memory = dict(zip(_MEMORY, encode(**clip), strict=True))
    write(temporal.DECODER_FILE, decode, step | memory, ["logits", "next_state"])
