"""METEOR, SPICE, FENSE and PSDS, by their reference scorers.

Each raises EarwitnessError where it cannot run.
"""

import shutil
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from earwitness.errors import EarwitnessError, needs_extra
from earwitness.formats.label_tables import FrameScores
from earwitness.metrics.captions import tokenise
from earwitness.timeline import Event, union

FENSE_MODEL = "sentence-transformers/paraphrase-TinyBERT-L6-v2"
PSDS_SCENARIOS = {
    "psds_1": {"dtc_threshold": 0.7, "gtc_threshold": 0.7},
    "psds_2": {"dtc_threshold": 0.1, "gtc_threshold": 0.1, "cttc_threshold": 0.3, "alpha_ct": 0.5},
}


References = Sequence[Sequence[str]]


def meteor(candidates: Sequence[str], references: References) -> float:
    """METEOR 1.5 (Denkowski and Lavie, 2014), by its Java program."""
    with needs_extra("metrics", "METEOR"):
        from pycocoevalcap.meteor.meteor import Meteor
    _need_java("METEOR")
    scorer = Meteor()
    try:
        return _run_coco("METEOR", scorer, candidates, references)
    finally:
        if scorer.lock.locked():  # A failure leaves it locked, which would hang the destructor.
            scorer.lock.release()


def spice(candidates: Sequence[str], references: References) -> float:
    """SPICE (Anderson et al., 2016), by its Java program."""
    with needs_extra("metrics", "SPICE"):
        from pycocoevalcap.spice import get_stanford_models as corenlp
        from pycocoevalcap.spice.spice import Spice
    _need_java("SPICE")
    # Spice() would fetch 400 MB over plain HTTP unasked.
    if not Path(corenlp.SPICEDIR, corenlp.SPICELIB, f"{corenlp.JAR}.jar").exists():
        raise EarwitnessError(f"SPICE needs Stanford CoreNLP 3.6.0: run python -m {corenlp.__name__}")
    return _run_coco("SPICE", Spice(), candidates, references)


def _need_java(name: str) -> None:
    if not shutil.which("java"):
        raise EarwitnessError(f"{name} needs Java, and there is no java on PATH")


def _run_coco(name: str, scorer: Any, candidates: Sequence[str], references: References) -> float:
    said = {index: [" ".join(tokenise(caption))] for index, caption in enumerate(candidates)}
    wanted = {index: [" ".join(tokenise(c)) for c in captions] for index, captions in enumerate(references)}
    try:
        return float(scorer.compute_score(wanted, said)[0])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise EarwitnessError(f"{name}'s Java program failed (it was written for Java 8)") from error


def fense_no_penalty(candidates: Sequence[str], references: References, model: str = FENSE_MODEL) -> float:
    """FENSE (Zhou et al., 2022) as Xie et al. report it: the mean Sentence-BERT cosine to the references."""
    with needs_extra("metrics", "FENSE"):
        from sentence_transformers import SentenceTransformer
    try:
        encoder = SentenceTransformer(model)
    except (OSError, ValueError) as error:
        cause = "which is not cached and could not be fetched"
        raise EarwitnessError(f"FENSE needs the model {model}, {cause}") from error
    sentences = sorted({*candidates, *(caption for captions in references for caption in captions)})
    vectors = dict(zip(sentences, encoder.encode(sentences, normalize_embeddings=True), strict=True))
    pairs = zip(candidates, references, strict=True)
    return fmean(fmean(float(vectors[own] @ vectors[other]) for other in others) for own, others in pairs)


def psds(reference: Mapping[str, Sequence[Event]], scores: Mapping[str, FrameScores]) -> dict[str, float]:
    """PSDS (Bilen et al., 2020) over all thresholds, in DCASE's two scenarios, by sed_scores_eval."""
    with needs_extra("metrics", "PSDS"), warnings.catch_warnings(action="ignore"):
        from sed_scores_eval import intersection_based
        from sed_scores_eval.base_modules.scores import create_score_dataframe
    truth = {name: _joined(events) for name, events in reference.items()}
    # sed_scores_eval divides by each class's count of events, and by the number of other classes.
    present = sorted({label for events in truth.values() for *_, label in events})
    if not present:
        raise EarwitnessError("PSDS needs a reference event that has a length")
    # In float64 it would try to write to the arrays of pandas 3, which are read-only.
    narrow = dict.fromkeys(present, "float32")
    tables = {
        name: create_score_dataframe(frames.scores, frames.times, list(frames.labels))
        .filter(["onset", "offset", *present])
        .astype(narrow)
        for name, frames in scores.items()
    }
    durations = {name: frames.times[-1] - frames.times[0] for name, frames in scores.items()}
    alone = {"cttc_threshold": None, "alpha_ct": 0.0} if len(present) == 1 else {}
    score = partial(intersection_based.psds, tables, truth, durations, alpha_st=1.0)
    return {name: float(score(**settings | alone)[0]) for name, settings in PSDS_SCENARIOS.items()}


def _joined(events: Sequence[Event]) -> list[list[Any]]:
    """[onset, offset, label] rows. The library refuses events of one class that touch."""
    labels = {event.label for event in events}
    spans = {label: union(((e.start, e.end) for e in events if e.label == label), 1e-6) for label in labels}
    return sorted([start, end, label] for label in labels for start, end in spans[label] if end > start)
