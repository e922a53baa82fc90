import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import earwitness
from earwitness.captioning import temporal
from earwitness.captioning.beam_search import END, FIRST, beam_search
from earwitness.captioning.paraphrases import Paraphraser, follow, wordings
from earwitness.captioning.passages import relate, replay
from earwitness.captioning.relations import caption_tag
from earwitness.captioning.rules import narrate
from earwitness.errors import EarwitnessError
from earwitness.io.machine import WEIGHTS
from earwitness.loading import load_captioner
from earwitness.ontology.classes import class_table
from earwitness.ontology.phrases import phrase
from earwitness.timeline import Event
from tests.captioning.scenes import events_of, scenes, tell
from tests.captioning.test_captioners import assert_true


class EveryWord(dict):
    def get(self, word, unknown):
        return self.setdefault(word, 4 + len(self))


def all_sentences(events):
    [passage] = relate(replay(events))
    pieces, growing = Paraphraser(EveryWord()).pieces(passage), [()]
    for words in growing:
        growing += [(*words, word) for word in follow(pieces, words)[0]]
    found = {follow(pieces, words)[1] for words in growing if END in words}
    assert narrate(passage) in found
    return found


@given(scenes(), st.randoms(use_true_random=True))
def test_no_weights_could_make_it_say_what_is_false(events, random):
    for passage in relate(replay(events)):
        pieces, words = Paraphraser(EveryWord()).pieces(passage), ()
        while END not in words:
            words += (random.choice(follow(pieces, words)[0]),)
        assert_true(follow(pieces, words)[1], passage)


def test_only_a_lasting_sound_is_progressive():
    found = all_sentences(events_of(("man speaking", 0, 5), ("door slam", 6, 6.5)))
    assert "A man is talking, followed by a door slamming." in found
    assert not any("door is" in text for text in found)


def test_a_doubt_and_a_count_stay_in_every_wording():
    events = [*events_of(("dog", 0, 1), ("dog", 3, 4)), Event(label="cough", start=6, end=7, confidence=0.3)]
    assert all("twice" in text and "possibly" in text for text in all_sentences(events))


def test_a_clause_that_shares_its_subject_keeps_it():
    found = all_sentences(events_of(("laughter", 0, 4), ("cough", 1, 4)))
    assert all(text.startswith("A person ") and " is " not in text for text in found)


def test_wordings_agree_in_number_and_hold_no_word_of_time():
    clauses, progressives, gerunds = wordings("bird", phrase("bird"))
    assert {"a bird chirps", "birds chirp"} <= set(clauses)
    assert {"a bird is chirping", "birds are chirping"} <= set(progressives)
    assert "some birds calling" in gerunds
    for label in (label for label, row in class_table().items() if row["vocabulary"] == "built-in"):
        assert caption_tag(" ".join(sum(wordings(label, phrase(label)), ()))) == 0


def test_a_sound_that_it_does_not_know_keeps_its_name():
    [text] = tell(events_of(("dog", 0, 2), ("espresso machine", 4, 6)), "temporal")
    assert "espresso machine" in text
    assert caption_tag(text) == 2


def test_the_shipped_network_follows_its_scores_and_its_tag_when_it_decodes_freely():
    captioner = temporal.OnnxCaptioner()
    labels, words = captioner.vocabulary.labels, captioner.vocabulary.words
    for first, second in [("dog", "man speaking"), ("man speaking", "dog")]:
        [passage] = relate(replay(events_of((first, 0, 4), (second, 5, 10))))
        texts = [
            temporal.spell(captioner.search(temporal.scores_of(passage, labels), t), words) for t in range(3)
        ]
        assert list(map(caption_tag, texts)) == [0, 1, 2]
        assert texts[2].index(first[:3]) < texts[2].index(second[:3])


def test_a_recording_and_its_stored_timeline_get_the_same_captions(example):
    fresh = earwitness.describe(example, captioner="temporal")
    again = earwitness.describe(earwitness.describe(example, captioner="rules"), captioner="temporal")
    assert fresh.captions == again.captions
    assert fresh.models["captioner"] == "temporal"


def test_beam_search_finds_what_greedy_search_misses():
    chances = {FIRST: {4: 0.6, 5: 0.4}, 4: {END: 0.4, 6: 0.3, 7: 0.3}, 5: {END: 1}, 6: {END: 0.1, 7: 0.9}}

    def step(words, state):
        return np.log(
            [[chances.get(word, {END: 1}).get(at, 1e-9) for at in range(8)] for word in words]
        ), state

    assert beam_search(step, np.zeros((1, 1)), beams=1) == (4, END)
    assert beam_search(step, np.zeros((1, 1)), beams=2) == (5, END)


@pytest.mark.parametrize(
    "path",
    [WEIGHTS / temporal.DECODER_FILE, Path(__file__).parents[1] / "fixtures/v1/narrator/narrator.onnx"],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, path):
    shutil.copy(WEIGHTS / temporal.ENCODER_FILE, tmp_path)
    whole = path.read_bytes()
    newer = whole.replace(b'version": 1', b'version": 2').replace(b'version":1', b'version":2')
    for content, cause in [(whole[:999], "cannot load"), (newer, "newer")]:
        (tmp_path / path.name).write_bytes(content)
        with pytest.raises(EarwitnessError, match=cause):
            load_captioner(str(tmp_path))
