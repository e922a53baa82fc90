"""BLEU, ROUGE-L and CIDEr-D as the COCO caption code defines them; ACC_temp and F1_temp."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from rapidfuzz.distance import LCSseq

from earwitness.captioning.relations import caption_tag, is_sequential

Tokens = Sequence[str]
Ngram = tuple[str, ...]
ORDERS = (1, 2, 3, 4)

_TOKEN = re.compile(r"\d+(?:[.,:]\d+)+|\w+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+)*|[&%$+=/]")


def tokenise(caption: str) -> list[str]:
    """Lower-case Penn Treebank tokens without punctuation: "It's high-pitched." is it, 's, high-pitched."""
    plain = unicodedata.normalize("NFKC", caption).lower().replace("\u2019", "'")
    return _TOKEN.findall(re.sub(r"\bcannot\b", "can not", plain))


def caption_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """`bleu_1` to `bleu_4`, `rouge_l` and `cider_d` of raw sentences, taken as one corpus."""
    said = [tokenise(caption) for caption in candidates]
    wanted = [[tokenise(caption) for caption in captions] for captions in references]
    scores = {f"bleu_{order}": score for order, score in zip(ORDERS, bleu(said, wanted), strict=True)}
    return scores | {"rouge_l": fmean(map(rouge_l, said, wanted)), "cider_d": fmean(cider_d(said, wanted))}


def _ngrams(tokens: Tokens, order: int) -> Counter[Ngram]:
    return Counter(zip(*(tokens[shift:] for shift in range(order)), strict=False))


def bleu(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Corpus BLEU-1 to 4 (Papineni et al., 2002). Brevity is against each item's closest reference."""
    items = list(zip(candidates, references, strict=True))
    length = sum(map(len, candidates))
    closest = sum(min((abs(len(r) - len(said)), len(r)) for r in wanted)[1] for said, wanted in items)
    brevity = math.exp(min(0, 1 - closest / length)) if length else 0.0
    product, scores = 1.0, []
    for order in ORDERS:
        matched = total = 0
        for said, wanted in items:
            counts, allowed = _ngrams(said, order), [_ngrams(tokens, order) for tokens in wanted]
            matched += sum(min(count, max(one[ngram] for one in allowed)) for ngram, count in counts.items())
            total += counts.total()
        product *= matched / max(1, total)
        scores.append(brevity * product ** (1 / order))
    return scores


def rouge_l(candidate: Tokens, references: Sequence[Tokens], beta: float = 1.2) -> float:
    """One item's F score (Lin, 2004), from the best precision and the best recall over references."""
    common = [LCSseq.similarity(candidate, tokens) for tokens in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(length / len(tokens) for length, tokens in zip(common, references, strict=True) if tokens)
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision)


def cider_d(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Each item's CIDEr-D (Vedantam et al., 2015), from 0 to 10; papers print 100 times the mean.

    N-grams are weighted by their rarity among these references, so a corpus of one item scores 0.
    """
    scores = [0.0] * len(candidates)
    for order in ORDERS:
        counts = [[_ngrams(tokens, order) for tokens in wanted] for wanted in references]
        frequencies = Counter(ngram for item in counts for ngram in set().union(*item))
        for index, (said, wanted) in enumerate(zip(candidates, references, strict=True)):
            own = _tf_idf(_ngrams(said, order), frequencies, len(counts))
            others = (_tf_idf(ngrams, frequencies, len(counts)) for ngrams in counts[index])
            penalties = (math.exp(-((len(said) - len(tokens)) ** 2) / 72) for tokens in wanted)
            similarities = (_clipped_cosine(own, o) * p for o, p in zip(others, penalties, strict=True))
            scores[index] += 10 * fmean(similarities) / len(ORDERS)
    return scores


def _tf_idf(counts: Counter[Ngram], frequencies: Counter[Ngram], items: int) -> dict[Ngram, float]:
    return {ngram: count * math.log(items / max(1, frequencies[ngram])) for ngram, count in counts.items()}


def _clipped_cosine(said: dict[Ngram, float], wanted: dict[Ngram, float]) -> float:
    """Of two TF-IDF vectors. Repeating an n-gram more often than the reference does earns nothing."""
    shared = sum(min(said[ngram], wanted[ngram]) * wanted[ngram] for ngram in said if ngram in wanted)
    return shared / (math.hypot(*said.values()) * math.hypot(*wanted.values())) if shared else 0.0


def temporal_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """`acc_temp` and `f1_temp` (Xie et al.): does a caption have a word of sequence where a reference has?

    Neither looks at which sound came first. `..._constant` is the score of always answering "sequential".
    """
    truth = [any(map(is_sequential, captions)) for captions in references]
    scores = {}
    for suffix, said in {"": list(map(is_sequential, candidates)), "_constant": [True] * len(truth)}.items():
        pairs = list(zip(truth, said, strict=True))
        hits, wrong = pairs.count((True, True)), sum(true != given for true, given in pairs)
        scores[f"acc_temp{suffix}"] = 1 - wrong / len(pairs)
        scores[f"f1_temp{suffix}"] = 2 * hits / max(1, 2 * hits + wrong)
    return scores


def tag_counts(captions: Iterable[str]) -> list[int]:
    """How many captions have each tag, 0 to 3."""
    tags = [caption_tag(caption) for caption in captions]
    return [tags.count(tag) for tag in range(4)]
