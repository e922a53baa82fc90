import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.captioning.relations import caption_tag
from earwitness.formats.multiact import EPIC_CLASSES
from earwitness.ontology.classes import class_table, known_classes
from earwitness.ontology.phrases import noun, phrase

LABELS = [*(sound.label for sound in known_classes()), *EPIC_CLASSES]


def test_every_known_label_has_its_own_phrase():
    written = {
        label for label, row in class_table().items() if row["noun"] and row["clause"] and row["gerund"]
    }
    assert set(LABELS) <= written


def test_no_wording_of_one_sound_holds_a_word_of_time():
    for label in LABELS:
        assert caption_tag(f"{noun(label)} {phrase(label).clause} {phrase(label).gerund}") == 0, label


@pytest.mark.parametrize(
    ("label", "audioset_id", "clause"),
    [
        ("Dog", None, "a dog barks"),
        ("Male speech, man speaking", None, "a man speaks"),
        ("Vehicle horn, car horn, honking", "/m/0912c9", "a horn honks"),
        ("Gnawing", None, "the sound of gnawing is heard"),
        ("espresso_machine", None, "an espresso machine sound is heard"),
        ("Anna's bike", None, "the sound of Anna's bike is heard"),
        ("Brown noise", None, "a brown noise is heard"),
    ],
)
def test_other_labels(label, audioset_id, clause):
    assert phrase(label, audioset_id).clause == clause


@given(st.text())
def test_any_label_has_a_noun(label):
    assert noun(label).strip()
