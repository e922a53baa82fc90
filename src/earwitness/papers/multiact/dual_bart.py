"""The hierarchical captioner: BART's decoder attends to a text cue and to the audio, side by side."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
import transformers  # It loads each model only when that is first used, which takes seconds.
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch import Tensor, nn

from earwitness.errors import EarwitnessError

IGNORED = -100  # a target that the loss skips
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]  # in the order of BART's ids

Language = tuple[Any, Tokenizer]
"""A BartForConditionalGeneration and its tokenizer."""


def pretrained(name: str) -> Language:
    """From a model hub or a folder."""
    try:
        bart = transformers.BartForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        return bart, transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    except (OSError, ValueError) as error:
        raise EarwitnessError(f"{name}: cannot load BART: {str(error).strip().splitlines()[0]}") from error


def untrained(sizes: Mapping[str, int], texts: Sequence[str]) -> Language:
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


def restored(description: Mapping[str, Any]) -> Language:
    """From what a trained folder stores, with the weights still to be loaded."""
    config = transformers.BartConfig.from_dict(description["bart"])
    return transformers.BartForConditionalGeneration(config), Tokenizer.from_str(description["tokenizer"])


def sinusoids(steps: int, width: int) -> Tensor:
    angles = torch.arange(steps)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class DualBart(nn.Module):
    """The decoder attends to [BartEncoder(cue); Transformer(audio)].

    Without `positions` the audio encoder ignores order, as the authors' does.
    """

    def __init__(
        self,
        bart: Any,
        tokenizer: Tokenizer,
        inputs: int,
        *,
        layers: int,
        heads: int,
        feed_forward: int,
        positions: bool,
    ) -> None:
        super().__init__()
        self.bart, self.tokenizer, self.positions = bart, tokenizer, positions
        width = bart.config.d_model
        self.embed = nn.Linear(inputs, width)
        layer = partial(nn.TransformerEncoderLayer, width, heads, feed_forward, 0.1, batch_first=True)
        self.layers = nn.ModuleList(layer() for _ in range(layers))

    def _encode(self, features: Tensor, real: Tensor, cue: Tensor | None) -> dict[str, Any]:
        """(batch, steps, inputs), (batch, steps) and padded token ids -> what the decoder attends to."""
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

    def forward(self, features: Tensor, real: Tensor, cue: Tensor | None, target: Tensor) -> Tensor:
        """The teacher-forced cross-entropy of the padded token ids `target`."""
        labels = target.masked_fill(target == self.bart.config.pad_token_id, IGNORED)
        return self.bart(**self._encode(features, real, cue), labels=labels, use_cache=False).loss

    def generate(self, features: Tensor, real: Tensor, cue: Tensor | None, most_tokens: int) -> Tensor:
        config = self.bart.config
        search = transformers.GenerationConfig(
            num_beams=4,
            length_penalty=2.0,
            no_repeat_ngram_size=3,
            min_length=min(20, most_tokens),
            max_length=most_tokens,
            early_stopping=True,
            decoder_start_token_id=config.decoder_start_token_id,
            forced_bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
        )
        return self.bart.generate(**self._encode(features, real, cue), generation_config=search)
