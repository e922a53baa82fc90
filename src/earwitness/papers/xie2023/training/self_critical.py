"""Not in the paper: the last stage of the ONNX captioner, which teaches it to choose among true sentences.

The likeliest wording of a sound is often the vaguest. Self-critical training (Rennie et al., 2017) draws
several of the allowed sentences for each passage, and favours those with the higher CIDEr-D.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earwitness.captioning.beam_search import END, FIRST, PAD, Words
from earwitness.captioning.paraphrases import Paraphraser, Trie, follow
from earwitness.captioning.passages import relate, replay
from earwitness.captioning.temporal import scores_of
from earwitness.metrics.captions import cider_d, tokenise
from earwitness.papers.xie2023.models import CaptioningModel, stack
from earwitness.papers.xie2023.stand_ins import events_in
from earwitness.papers.xie2023.temporal_captioner import Clips, Encoded, TemporalCaptioner
from earwitness.papers.xie2023.training.captioner_recipe import Captioned
from earwitness.training.loop import shuffled_batches

CLIP_SECONDS, BATCH, DRAWS, RATE = 10.0, 64, 4, 1e-3


def tune(model: CaptioningModel, clips: Sequence[Captioned], seed: int) -> None:
    """One epoch, in place and on the CPU. The clips' scores become events as in `describe`."""
    rng, labels, examples = np.random.default_rng(seed), model.extractor.labels, []
    paraphraser = Paraphraser({word: index for index, word in enumerate(model.words)})
    for clip in clips:
        scores = (sound := clip.draw(clip.captions[0], rng)[0]).frames(model.extractor).numpy()
        for passage in relate(replay(events_in(scores, labels, CLIP_SECONDS / len(scores)))):
            inputs = model.encode(
                sound.with_frames(model.extractor.name, scores_of(passage, labels)), passage.tag
            )
            examples.append((inputs, paraphraser.pieces(passage), list(map(tokenise, clip.captions))))
    optimiser = torch.optim.Adam((network := model.network.cpu().eval()).parameters(), RATE)
    torch.manual_seed(seed)
    for batch in shuffled_batches(examples, BATCH, rng):
        encoded, pieces, references = zip(*batch, strict=True)
        texts, log_chances = _draw(network, stack(encoded), pieces * DRAWS)
        rewards = torch.tensor(
            [cider_d(texts[at : at + len(batch)], references) for at in range(0, len(texts), len(batch))]
        )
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
        choices = pad_sequence(
            [torch.tensor(follow(pieces[at], sentences[at])[0]) for at in going.tolist()], True
        )
        logs = network.classifier(state).gather(1, choices).masked_fill(choices == PAD, -1e4).log_softmax(1)
        picks = torch.multinomial(logs.exp(), 1)
        log_chances, words = (
            log_chances.index_add(0, going, logs.gather(1, picks)[:, 0]),
            choices.gather(1, picks)[:, 0],
        )
        for at, word in zip(going.tolist(), words.tolist(), strict=True):
            sentences[at] += (word,)
        going, state, words = going[words != END], state[words != END], words[words != END]
    return [tokenise(follow(*pair)[1]) for pair in zip(pieces, sentences, strict=True)], log_chances
