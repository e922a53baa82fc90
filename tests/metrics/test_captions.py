import json
import os
import shutil

import pytest

from earwitness.captioning.relations import caption_tag
from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import read_captions
from earwitness.metrics import external
from earwitness.metrics.captions import bleu, cider_d, rouge_l, tag_counts, temporal_scores, tokenise

slow = pytest.mark.skipif(
    not os.environ.get("EARWITNESS_TEST_SCORERS"), reason="slow: set EARWITNESS_TEST_SCORERS=1"
)


@pytest.fixture(scope="module")
def conette(reference):
    return json.loads((reference / "conette_audiocaps_test.json").read_text(encoding="utf-8"))


def test_scores_equal_the_published_ones(conette):
    items, published = conette["items"], conette["scores"]
    said = [item["candidate"].split() for item in items]
    wanted = [[caption.split() for caption in item["references"]] for item in items]
    assert bleu(said, wanted) == pytest.approx([published[f"bleu_{n}"] for n in (1, 2, 3, 4)], abs=1e-6)
    assert list(map(rouge_l, said, wanted)) == pytest.approx([item["rouge_l"] for item in items], abs=1e-6)
    assert cider_d(said, wanted) == pytest.approx([item["cider_d"] for item in items], abs=1e-6)


@slow
def test_meteor_equals_the_published_score(conette):
    said, wanted = zip(*((item["candidate"], item["references"]) for item in conette["items"]), strict=True)
    assert external.meteor(said, wanted) == pytest.approx(conette["scores"]["meteor"], abs=1e-6)


@slow
def test_sentence_similarity_is_the_mean_over_references():
    def score(*references):
        return external.fense_no_penalty(
            ["a dog barks"], [references], "sentence-transformers/all-MiniLM-L6-v2"
        )

    unlike = score("rain falls on a roof")
    assert unlike < 0.4
    assert score("a dog barks", "rain falls on a roof") == pytest.approx((1 + unlike) / 2, abs=1e-4)


@pytest.mark.parametrize("scorer", [external.meteor, external.spice])
def test_a_java_scorer_says_what_it_lacks(scorer, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: None)
    with pytest.raises(EarwitnessError, match=r"needs (Java|pycocoevalcap)"):
        scorer(["a dog barks"], [["a dog barks"]])


def test_tokens_are_the_penn_treebank_s():
    expected = ["it", "'s", "high-pitched", "and", "does", "n't", "stop", "for", "2.5", "s"]
    assert tokenise("It\u2019s high-pitched, and doesn't stop... for 2.5 s!") == expected


@pytest.mark.parametrize(
    ("caption", "tag"),
    [
        ("Thunder before a bass drum", 0),
        ("Rain WHILE a dog barks", 1),
        ("A knock,then a voice.", 2),
        ("A knock and then a voice", 3),
    ],
)
def test_tag_of_a_caption(caption, tag):
    assert caption_tag(caption) == tag


def test_clotho_s_tag_counts_are_the_paper_s(data):
    clips = [clip for path in (data / "clotho").glob("*.csv") for clip in read_captions(path)]
    assert tag_counts(caption for clip in clips for caption in clip.captions) == [8246, 18077, 926, 2396]


def test_temporal_scores_beside_the_constant_answer():
    references = [["x", "x then y"], ["x after y"], ["x then y"], ["x and y"], ["x"]]
    assert temporal_scores(["x then y", "x", "x", "x then y", "x"], references) == pytest.approx(
        {"acc_temp": 2 / 5, "f1_temp": 2 / 5, "acc_temp_constant": 3 / 5, "f1_temp_constant": 6 / 8}
    )
