"""The Cnn8-BiGRU sound event detector of Xie et al. Attributes bear the checkpoints' names."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from earwitness.models.panns import MELS, ConvBlock, add_blocks


def linear_softmax(scores: Tensor) -> Tensor:
    """Pool (..., time, classes) over time, each score weighted by itself."""
    return scores.square().sum(dim=-2) / scores.sum(dim=-2).clamp(min=1e-7)


class EventNetwork(nn.Module):
    """Given `encoder_width`, it reads an encoder's frames and has no convolutions of its own."""

    def __init__(self, classes: int, width: int = 512, encoder_width: int | None = None) -> None:
        super().__init__()
        self.bn0 = nn.BatchNorm1d(encoder_width or MELS)
        widths = [1, 64, 128, 256, 512]
        pools = [] if encoder_width else [(2, 2), (2, 2), (1, 2), (1, 2)]
        self.blocks = add_blocks(self, list(map(partial(ConvBlock, add_max=True), widths, widths[1:], pools)))
        self.stride = 1 if encoder_width else 4
        self.fc1 = nn.Linear(encoder_width or widths[-1], width)
        self.rnn = nn.GRU(width, width // 2, bidirectional=True, batch_first=True)
        self.fc_audioset = nn.Linear(width, classes)

    def forward(self, inputs: Tensor, augment: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """(batch, time, bins) to probabilities (batch, time // stride, classes).

        `augment` changes the inputs once they are standardised, so that a mask of zeros is their mean.
        """
        frames = self.bn0(inputs.flatten(0, 1)).view_as(inputs)
        if augment is not None:
            frames = augment(frames)
        if self.blocks:
            maps = frames[:, None]
            for block in self.blocks:
                maps = block(maps)
            frames = maps.mean(dim=3).mT
        states, _ = self.rnn(self.fc1(functional.dropout(frames, 0.5, self.training)).relu())
        return self.fc_audioset(states).sigmoid().clamp(1e-7, 1)
