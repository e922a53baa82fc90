"""The paper's fourth task (Table 5): caption or summarise an activity, from its audio and a text cue."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, groupby
from typing import Any, Literal

import torch
import transformers  # It loads each model only when that is first used, which takes seconds.
from pydantic import Field
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch import Tensor, nn

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import AnnotatedActivity, events_of
from earwitness.metrics.captions import caption_scores
from earwitness.ontology.taxonomy import Level, Taxonomy
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.features import FeatureTrack
from earwitness.papers.multiact.task import Scores, Stage, Task, padded

LINKS = ("then", "next", "after that", "and then")
IGNORED = -100  # a target that the loss skips
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]  # in the order of BART's ids

CueParts = tuple[str, Sequence[Any], Sequence[Any]]
"""What a cue is made from: an activity's label, its sub-activities and its events."""


def cue(taxonomy: Taxonomy, level: Level, parts: CueParts) -> str:
    """One template sentence, which is also the rule baseline."""

    def phrase(level: Level, name: str) -> str:
        return getattr(taxonomy.find(level, name), "phrase", "") or name

    rows = {"activities": (), "subactivities": parts[1], "events": parts[2]}[level]
    phrases = [phrase(level, name) for name, _ in groupby(row.label for row in rows)]
    if len(phrases) > 1:
        between = [f"{link} {phrase}" for link, phrase in zip(cycle(LINKS), phrases[1:-1])]
        phrases = [f"first {phrases[0]}", *between, f"and finally {phrases[-1]}"]
    return ", ".join([f"During {phrase('activities', parts[0])}", *phrases]) + "."


def true_parts(activity: AnnotatedActivity) -> CueParts:
    return activity.label, activity.subactivities, events_of([activity])


def described(recordings: Sequence[Recording], target: str) -> list[tuple[FeatureTrack, Any, str]]:
    """The activities that have a `target` text, each as its recording's track, itself and that text."""
    rows = ((r.track, a, getattr(a, target).strip()) for r in recordings for a in r.activities)
    return [row for row in rows if row[2]]


def pretrained_bart(name: str) -> tuple[Any, Tokenizer]:
    """A BartForConditionalGeneration and its tokenizer, from a model hub or a folder."""
    try:
        bart = transformers.BartForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        return bart, transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    except (OSError, ValueError) as error:
        raise EarwitnessError(f"{name}: cannot load BART: {str(error).strip().splitlines()[0]}") from error


def untrained_bart(sizes: Mapping[str, int], texts: Sequence[str]) -> tuple[Any, Tokenizer]:
    """A BART of random weights, whose tokens are the words of `texts`."""
    split = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()])
    words = sorted({word for text in texts for word, _ in split.pre_tokenize_str(text)})
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(SPECIAL_TOKENS + words)}, "<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.Metaspace()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    each_side = {"layers": sizes["layers"], "attention_heads": sizes["heads"], "ffn_dim": 2 * sizes["width"]}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in each_side.items()}
    config = transformers.BartConfig(vocab_size=tokenizer.get_vocab_size(), d_model=sizes["width"], **sides)
    return transformers.BartForConditionalGeneration(config), tokenizer


def sinusoids(steps: int, width: int) -> Tensor:
    angles = torch.arange(steps)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class DualBart(nn.Module):
    """The hierarchical captioner: BART's decoder attends to [BartEncoder(cue); Transformer(audio)].

    Without `positions` the audio encoder ignores order, as the authors' does.
    """

    def __init__(
        self, bart: Any, inputs: int, *, layers: int, heads: int, feed_forward: int, positions: bool
    ) -> None:
        super().__init__()
        self.bart, self.positions, width = bart, positions, bart.config.d_model
        self.embed = nn.Linear(inputs, width)
        layer = partial(nn.TransformerEncoderLayer, width, heads, feed_forward, 0.1, batch_first=True)
        self.layers = nn.ModuleList(layer() for _ in range(layers))

    def _encode(self, audio: Sequence[Tensor], cue: Tensor | None) -> dict[str, Any]:
        """What the decoder attends to, from each item's (steps, inputs) and the cues' padded token ids."""
        features, real = padded(audio)
        states = self.embed(features)
        if self.positions:
            states = states + sinusoids(*states.shape[1:]).to(states)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=~real)
        if cue is not None:
            words = cue != self.bart.config.pad_token_id
            text = self.bart.get_encoder()(input_ids=cue, attention_mask=words.long()).last_hidden_state
            states, real = torch.cat([text, states], 1), torch.cat([words, real], 1)
        outputs = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=states)
        return {"encoder_outputs": outputs, "attention_mask": real.long()}

    def forward(self, audio: Sequence[Tensor], cue: Tensor | None, target: Tensor) -> Tensor:
        """The teacher-forced cross-entropy of the padded token ids `target`."""
        labels = target.masked_fill(target == self.bart.config.pad_token_id, IGNORED)
        return self.bart(**self._encode(audio, cue), labels=labels, use_cache=False).loss

    def generate(self, audio: Sequence[Tensor], cue: Tensor | None, most_tokens: int) -> Tensor:
        """By the authors' beam search. The other special tokens come from BART's own configuration."""
        search = transformers.GenerationConfig(
            num_beams=4,
            length_penalty=2.0,
            no_repeat_ngram_size=3,
            min_length=min(20, most_tokens),
            max_length=most_tokens,
            early_stopping=True,
            forced_bos_token_id=self.bart.config.bos_token_id,
        )
        return self.bart.generate(**self._encode(audio, cue), generation_config=search)


class TextGenerator(Task):
    """`bart` is a pretrained model's name or folder, or else the sizes of one to train from nothing."""

    kind = "multiact captioner"

    target: Literal["caption", "summary"]
    cue_level: Level | None
    bart: str | dict[str, int]
    most_frames: int = Field(alias="most_steps")
    most_tokens: int
    tokenizer: Any = Field(None, exclude=True)

    def build(self, saved: dict[str, Any]) -> DualBart:
        self.tokenizer = Tokenizer.from_str(saved["tokenizer"])
        bart = transformers.BartForConditionalGeneration(transformers.BartConfig.from_dict(saved["bart"]))
        return DualBart(bart, self.source.width, **self.network)

    def to_save(self) -> dict[str, Any]:
        return {"bart": self.model.bart.config.to_dict(), "tokenizer": self.tokenizer.to_str()}

    def begin(self, recordings: Sequence[Recording]) -> DualBart:
        if not isinstance(self.bart, str):
            texts = [text for _, *pair in self._examples(recordings) for text in pair]
            bart, self.tokenizer = untrained_bart(self.bart, texts)
            return DualBart(bart, self.source.width, **self.network)
        bart, self.tokenizer = pretrained_bart(self.bart)
        model = DualBart(bart, self.source.width, **self.network)
        # The pretrained decoder expects much smaller states than a new LayerNorm gives. With those,
        # its loss starts at 10 and not 4, and it forgets its English before it learns to ignore them.
        nn.init.constant_(model.get_parameter(f"layers.{len(model.layers) - 1}.norm2.weight"), 0.05)
        return model

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        def loss(batch: list[tuple[Tensor, str, str]], _: object) -> Tensor:
            audio, cues, texts = zip(*batch, strict=True)
            return self.model(audio, self._tokens(cues) if self.cue_level else None, self._tokens(texts))

        yield Stage(
            torch.optim.AdamW(self.model.parameters(), self.rate, fused=True),
            self._examples(recordings),
            self.batch,
            loss,
            # CIDEr is 0 for a fold of one activity, where ROUGE-L can still rank the epochs.
            lambda scores: scores["cider_d"] + scores["rouge_l"],
            length=lambda example: len(example[2]),
            rate_factor=lambda step, steps: 1 - step / steps,
        )

    def write(self, track: FeatureTrack, activity: Any, parts: CueParts) -> str:
        audio, text = self._inputs(track, activity, parts)
        cues = self._tokens([text]) if self.cue_level else None
        tokens = self.model.generate([audio.to(self.device)], cues, self.most_tokens)
        return " ".join(self.tokenizer.decode(tokens[0].tolist()).split())

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        rows = described(recordings, self.target)
        written = [self.write(track, activity, true_parts(activity)) for track, activity, _ in rows]
        return caption_scores(written, [[text] for *_, text in rows])

    def _inputs(self, track: FeatureTrack, activity: Any, parts: CueParts) -> tuple[Tensor, str]:
        """An activity's features and cue. One that is too long is thinned, and not cut, to keep its end."""
        frames = track.pooled(self.pool).span(activity.start, activity.end)
        text = cue(self.source.taxonomy, self.cue_level, parts) if self.cue_level else ""
        return frames[:: math.ceil(len(frames) / self.most_frames)], text

    def _examples(self, recordings: Sequence[Recording]) -> list[tuple[Tensor, str, str]]:
        """Each activity's features, true cue and reference."""
        rows = described(recordings, self.target)
        return [(*self._inputs(track, one, true_parts(one)), text) for track, one, text in rows]

    def _tokens(self, texts: Sequence[str]) -> Tensor:
        self.tokenizer.enable_truncation(self.most_tokens)
        rows = [torch.tensor(self.tokenizer.encode(text).ids, device=self.device) for text in texts]
        return nn.utils.rnn.pad_sequence(rows, True, self.model.bart.config.pad_token_id)
