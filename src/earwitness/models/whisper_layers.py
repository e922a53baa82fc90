"""The built-in encoder: the stem and first two layers of Whisper's (Radford et al., 2022).

Later layers specialise in speech and lose whatever sounds behind a voice. Tokens are averaged to
25 a second before the first layer, which halves the work.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS = 2


def _pool(tokens: Tensor, size: int) -> Tensor:
    return tokens.reshape(-1, size, tokens.shape[-1]).mean(1)


def _convolve(tokens: Tensor, conv: nn.Conv1d) -> Tensor:
    """A width-3 convolution as one matrix product, the only form that int8 makes faster."""
    padded, stride = functional.pad(tokens, (0, 0, 1, 1)), conv.stride[0]
    taps = torch.cat([padded[:-2:stride], padded[1:-1:stride], padded[2::stride]], 1)
    return functional.gelu(functional.linear(taps, conv.weight.transpose(1, 2).flatten(1), conv.bias))


def _layer(tokens: Tensor, layer: Any) -> Tensor:
    attention, normed = layer.self_attn, layer.self_attn_layer_norm(tokens)
    query, key, value = (
        projection(normed).reshape(-1, attention.num_heads, attention.head_dim).transpose(0, 1)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    mixed = (query @ key.transpose(1, 2) * attention.scaling).softmax(-1) @ value
    tokens = tokens + attention.out_proj(mixed.transpose(0, 1).flatten(1))
    return tokens + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(tokens))))


class WhisperLayers(nn.Module):
    """`whisper` is Transformers' WhisperEncoder, and `mel_filters` is (201, 80)."""

    def __init__(self, whisper: Any, mel_filters: Tensor) -> None:
        super().__init__()
        self.conv1, self.conv2, self.layers = whisper.conv1, whisper.conv2, whisper.layers[:LAYERS]
        self.positions = nn.Buffer(_pool(whisper.embed_positions.weight.detach()[:1000], 2))
        self.mel_filters = nn.Buffer(mel_filters)

    def forward(self, spectrum: Tensor) -> Tensor:
        """(8 x frames, 201) magnitudes to (frames, 3 x width): the stem's output and each layer's."""
        log_mel = torch.log10((spectrum * spectrum @ self.mel_filters).clamp(min=1e-10))
        log_mel = (torch.maximum(log_mel, log_mel.max() - 8) + 4) / 4
        outputs = [_pool(_convolve(_convolve(log_mel, self.conv1), self.conv2), 2)]
        positions = self.positions[: outputs[0].shape[0]]
        tokens = outputs[0] + positions
        for layer in self.layers:
            tokens = _layer(tokens, layer)
            # A sound is the same wherever in the window it falls.
            outputs.append(tokens - positions)
        return _pool(torch.cat(outputs, 1), 2)
