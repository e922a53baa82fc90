"""The built-in captioner: an attention GRU whose first input is the temporal tag, as in Xie et al."""

import torch
from torch import Tensor, nn

from earwitness.language.neural import FACTS
from earwitness.language.outline import MOST_MENTIONS


class Narrator(nn.Module):
    def __init__(self, labels: int, words: int, width: int = 128) -> None:
        super().__init__()
        self.width = width
        self.label_embedding = nn.Embedding(labels + 1, width, padding_idx=0)
        self.fact_projection = nn.Linear(FACTS, width)
        self.places = nn.Parameter(torch.randn(MOST_MENTIONS, width))
        self.mention_layer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.Tanh())
        self.word_embedding = nn.Embedding(words, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.query = nn.Linear(width, width)
        self.classifier = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, words))

    def forward(
        self, labels: Tensor, facts: Tensor, words: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits (batch, steps, vocabulary) of the word after each of `words`, and the new state.

        labels: (batch, mentions, 2), 0 where there is no mention. facts: (batch, mentions, FACTS).
        words: (batch, steps), a sentence's first being its tag. state: (1, batch, width).
        """
        present = labels[:, :, :1] > 0
        memory = self.label_embedding(labels).sum(2) + self.fact_projection(facts) + self.places
        memory = self.mention_layer(memory) * present
        outputs, new_state = self.gru(self.word_embedding(words) + memory.sum(1, keepdim=True), state)
        scores = self.query(outputs) @ memory.transpose(1, 2) / self.width**0.5
        attention = scores.masked_fill(~present.transpose(1, 2), -1e4).softmax(-1)
        return self.classifier(torch.cat([outputs, attention @ memory], -1)), new_state
