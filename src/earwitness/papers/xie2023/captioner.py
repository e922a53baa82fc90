"""The four captioners of Xie et al. as one network: a BiGRU encoder and a GRU decoder with attention.

With the memory e (the encoder's output), its mean g, and the SED's probabilities s, each step computes

    c = sum_t softmax_t(v . tanh(W [h; e_t])) e_t
    h = GRU([embedding of the last word; ctx_proj(c); fc_proj(g)], h),    logits = classifier(h)

baseline   starts from the start token
cat-prob   attends to [e; s] in place of e
attn-prob  lets ctx_proj(c) attend to s in the same way, and decodes from the result
temp-tag   starts from an embedding of the temporal tag

CaptioningModel is the whole system, from a sound to words: the frozen features, the SED and this network.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.utils import rnn

from earwitness.captioning.beam_search import FIRST, START, Words, beam_search
from earwitness.captioning.temporal import in_steps, score_frames, spell
from earwitness.networks import checkpoints, features
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.panns import CNN14_WIDTH, LOG_MEL, STEP_SECONDS, Cnn14
from earwitness.papers.xie2023.sed import BuiltInSed, Sed, SedConfig, named_encoder, stretch

NO_TAG = -1  # temp-tag then starts from the start token, as the others do

KIND = "temporal-captioner"


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The defaults are those of the released model."""

    variant: str = "temp-tag"
    words: int = 4981
    frame_width: int = 2048
    classes: int = 447
    width: int = 512
    layers: int = 3
    dropout: float = 0.5


class Clips(NamedTuple):
    """frames (batch, time, frame width), lengths (batch,), scores (batch, time, classes), tags (batch,)."""

    frames: Tensor
    lengths: Tensor
    scores: Tensor
    tags: Tensor


class Encoded(NamedTuple):
    """The decoder's inputs that stay the same at every step. Every tensor has the batch first."""

    memory: Tensor
    memory_keys: Tensor
    scores: Tensor
    score_keys: Tensor
    padding: Tensor
    clip: Tensor
    first_input: Tensor


class Attention(nn.Module):
    """v . tanh(W [query; memory]), with the memory's share of the product computed once, as `keys`."""

    def __init__(self, width: int, memory_width: int) -> None:
        super().__init__()
        self.width = width
        self.h2attn = nn.Linear(width + memory_width, width)
        self.v = nn.Parameter(torch.randn(width))

    def keys(self, memory: Tensor) -> Tensor:
        return nn.functional.linear(memory, self.h2attn.weight[:, self.width :], self.h2attn.bias)

    def forward(self, query: Tensor, keys: Tensor, memory: Tensor, padding: Tensor) -> Tensor:
        """The weighted mean of memory (batch, time, width)."""
        energies = (keys + (query @ self.h2attn.weight[:, : self.width].T)[:, None]).tanh() @ self.v
        return (energies.masked_fill(padding, -torch.inf).softmax(dim=1)[:, None] @ memory)[:, 0]


class TemporalCaptioner(nn.Module):
    """`frame_mean` and `frame_deviation` standardise the input; the paper leaves them at 0 and 1."""

    frame_mean: Tensor
    frame_deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        memory_width = width + shape.classes if shape.variant == "cat-prob" else width
        between = shape.dropout if shape.layers > 1 else 0  # the dropout between the encoder's layers
        self.register_buffer("frame_mean", torch.zeros(shape.frame_width))
        self.register_buffer("frame_deviation", torch.ones(shape.frame_width))
        self.encoder = nn.GRU(
            shape.frame_width, width // 2, shape.layers, batch_first=True, bidirectional=True, dropout=between
        )
        self.word_embedding = nn.Embedding(shape.words, width)
        self.dropout = nn.Dropout(shape.dropout)
        self.attn = Attention(width, memory_width)
        self.ctx_proj = nn.Linear(memory_width, width)
        self.fc_proj = nn.Linear(width, width)
        self.cell = nn.GRUCell(3 * width, width)
        self.classifier = nn.Linear(width, shape.words)
        if shape.variant == "attn-prob":
            self.score_attn = Attention(width, shape.classes)
            self.score_proj = nn.Linear(shape.classes, width)
        if shape.variant == "temp-tag":
            self.temporal_embedding = nn.Embedding(4, width)

    def _run_encoder(self, frames: Tensor, lengths: Tensor) -> Tensor:
        if (lengths == frames.shape[1]).all():  # A packed GRU is much slower to train on a CPU.
            return self.encoder(frames)[0]
        packed = rnn.pack_padded_sequence(frames, lengths, batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.encoder(packed)[0], batch_first=True)[0]

    def encode(self, clips: Clips) -> Encoded:
        variant = self.shape.variant
        standardised = (clips.frames - self.frame_mean) / self.frame_deviation
        memory = self._run_encoder(standardised, clips.lengths.cpu())
        clip = memory.sum(dim=1) / clips.lengths[:, None]
        if variant == "cat-prob":
            memory = torch.cat([memory, clips.scores], dim=2)
        first_input = self.word_embedding(torch.full_like(clips.tags, START))
        if variant == "temp-tag":
            tagged = self.temporal_embedding(clips.tags.clamp(min=0))
            first_input = torch.where(clips.tags[:, None] == NO_TAG, first_input, tagged)
        return Encoded(
            memory=memory,
            memory_keys=self.attn.keys(memory),
            scores=clips.scores,
            score_keys=self.score_attn.keys(clips.scores) if variant == "attn-prob" else clips.scores,
            padding=torch.arange(memory.shape[1], device=memory.device) >= clips.lengths[:, None],
            clip=self.fc_proj(clip),
            first_input=first_input,
        )

    def step(self, encoded: Encoded, words: Tensor, state: Tensor) -> Tensor:
        """The next state (batch, width), after `words` (batch,), which are FIRST at the first step."""
        is_first = words[:, None] == FIRST
        embedding = torch.where(is_first, encoded.first_input, self.word_embedding(words.clamp(min=0)))
        context = self.ctx_proj(self.attn(state, encoded.memory_keys, encoded.memory, encoded.padding))
        if self.shape.variant == "attn-prob":
            attended = self.score_attn(context, encoded.score_keys, encoded.scores, encoded.padding)
            context = self.score_proj(attended)
        inputs = self.dropout(embedding), context, encoded.clip.expand_as(context)
        return self.cell(torch.cat(inputs, dim=1), state)

    def forward(self, clips: Clips, targets: Tensor, truth_rate: float = 1.0) -> Tensor:
        """Logits (batch, words, vocabulary) for `targets` (batch, words), which end in END and padding.

        Scheduled sampling: each step reads the true word at `truth_rate`, else the model's own last choice.
        """
        encoded = self.encode(clips)
        states = [self.step(encoded, torch.full_like(clips.tags, FIRST), torch.zeros_like(encoded.clip))]
        for words in targets.T[:-1]:
            if torch.rand(()) >= truth_rate:
                words = self.classifier(states[-1]).argmax(dim=1)
            states.append(self.step(encoded, words, states[-1]))
        return self.classifier(torch.stack(states, dim=1))

    @torch.no_grad()
    def search(self, clip: Clips, beams: int = 3) -> Words:
        """The caption of a batch of one clip."""
        encoded = self.encode(clip)

        def step(words: np.ndarray, state: Tensor) -> tuple[np.ndarray, Tensor]:
            state = self.step(encoded, torch.from_numpy(words).to(state.device), state)
            return self.classifier(state).cpu().numpy(), state

        return beam_search(step, torch.zeros_like(encoded.clip), beams=beams)


class CaptionerConfig(BaseModel):
    """It reads the built-in detector's scores for `labels`, or the built-in `encoder`, or else Cnn14."""

    shape: Shape
    words: list[str]
    encoder: str | None = None
    labels: list[str] = []
    sed: SedConfig | Literal["built-in"] | None = None
    recipe: str = ""


@dataclass(frozen=True)
class CaptioningModel:
    network: TemporalCaptioner
    words: list[str]
    extractor: FeatureExtractor
    sed: Sed | BuiltInSed | None

    @classmethod
    def load(cls, folder: Path) -> "CaptioningModel":
        config, weights = checkpoints.load_model(folder, KIND, CaptionerConfig)
        if config.labels or config.encoder:
            extractor = named_encoder(config.encoder) if config.encoder else stand_ins.scores(config.labels)
        else:
            extractor = frozen_cnn14(checkpoints.under("cnn14.", weights), folder)
        sed = Sed(config.sed) if isinstance(config.sed, SedConfig) else None
        guide = BuiltInSed(extractor) if config.sed == "built-in" else sed
        model = cls(TemporalCaptioner(config.shape).eval(), config.words, extractor, guide)
        checkpoints.fill(model.parts(), weights, folder)
        return model

    def save(self, folder: Path, recipe: str = "") -> None:
        config = CaptionerConfig(
            shape=self.network.shape,
            words=self.words,
            labels=list(self.extractor.labels),
            sed=self.sed.config if self.sed else None,
            recipe=recipe,
        )
        checkpoints.save_model(folder, KIND, config.model_dump(), self.parts().state_dict())

    def parts(self) -> nn.ModuleDict:
        sed = self.sed.network if self.sed else None
        parts = {"captioner": self.network, "cnn14": self.extractor.cnn14, "sed": sed}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def encode(self, sound: Sound, tag: int | None = None) -> Clips:
        """One clip, with no batch axis. Unless a `tag` is given, it is the SED's, if there is one."""
        raw, reads_scores = sound.frames(self.extractor), bool(self.extractor.labels)
        if reads_scores:
            frames = torch.from_numpy(score_frames(raw.numpy()))
        else:
            group = min(len(raw), round(STEP_SECONDS / self.extractor.hop_seconds))
            frames = raw.unfold(0, group, group).mean(dim=2)
        scores = frames[:, :0]
        if self.sed and self.network.shape.variant.endswith("prob"):
            scores = self.sed.pooled_scores(sound)
            scores = torch.tensor(in_steps(scores.numpy())) if reads_scores else stretch(scores, len(frames))
        if tag is None:
            tag = self.sed.tag(sound) if self.sed else NO_TAG
        return Clips(frames, torch.tensor(len(frames)), scores, torch.tensor(tag))

    def caption(self, sound: Sound, tag: int | None = None) -> str:
        """By the paper's beam search, which may name a sound that is not there."""
        clips = checkpoints.to_device(stack([self.encode(sound, tag)]), self.network.frame_mean.device)
        return spell(self.network.search(clips), self.words)


def stack(clips: Sequence[Clips]) -> Clips:
    """A batch, in which frames and scores are padded with zeros."""
    fields = map(list, zip(*clips, strict=True))
    return Clips(*(rnn.pad_sequence(each, True) if each[0].ndim else torch.stack(each) for each in fields))


def frozen_cnn14(weights: Mapping[str, Tensor], source: Path) -> FeatureExtractor:
    checkpoints.fill(cnn14 := Cnn14().eval(), weights, source)

    def compute(samples: np.ndarray) -> Tensor:
        return cnn14(LOG_MEL(samples)[None].to(cnn14.bn0.weight.device))[0].cpu()

    name = f"cnn14-{features.fingerprint(cnn14)}"
    return FeatureExtractor(name, LOG_MEL.sample_rate, STEP_SECONDS, CNN14_WIDTH, compute, cnn14)
