import json

import pytest

from earwitness.errors import EarwitnessError
from earwitness.ontology.classes import known_classes
from earwitness.ontology.taxonomy import read_taxonomy

WORKSHOP = """
[activities]
Build = "Making a thing"
"Tidy up" = "Clearing the bench"
[subactivities]
Saw = { description = "Cutting boards", inside = ["Build"] }
Sweep = "Brushing the floor"
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "taxonomy.toml").write_bytes(text.encode(encoding))
    return read_taxonomy(tmp_path / "taxonomy.toml")


def test_the_built_in_ids_are_multiacts(data):
    kitchen = read_taxonomy()
    for activity in json.loads((data / "multiact/train/hierarchical.json").read_text()).values():
        assert kitchen.id_of("activities", activity["act_class"]) == activity["act_class_id"]
        for step in activity["subactivities"]:
            assert kitchen.id_of("subactivities", step["sub_class"]) == step["sub_class_id"]


def test_the_built_in_table_joins_the_detector_to_epic_sounds():
    kitchen, labels = read_taxonomy(), {sound.label for sound in known_classes()}
    for category in (*kitchen.events, *kitchen.subactivities):
        assert {label for mark in category.marks for label in mark} <= labels
    assert all(event.heard_as for event in kitchen.events)
    assert kitchen.events_for("Tap_Running") == ["water"]
    assert kitchen.events_for("dog") == []


def test_labels_are_found_however_they_are_typed(tmp_path):
    workshop = read(tmp_path, WORKSHOP)
    assert workshop.find("activities", " tidy_UP").name == "Tidy up"
    assert workshop.find("activities", "Saw") is None
    saw, sweep = workshop.subactivities
    assert (saw.may_stand_in("build"), saw.may_stand_in("Tidy up"), sweep.may_stand_in("Tidy up")) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (WORKSHOP, "utf-8-sig"),
        (WORKSHOP, "utf-16"),
        (WORKSHOP.replace("\n", "\r\n"), "utf-8"),
        (WORKSHOP.replace("[subactivities]", "[Sub-activities]"), "utf-8"),
        (WORKSHOP.replace("[subactivities]", "[steps]"), "utf-8"),
        (WORKSHOP.replace('inside = ["Build"]', 'Inside = "Build"'), "utf-8"),
    ],
)
def test_other_ways_to_save_or_type_it_read_the_same(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == read(tmp_path, WORKSHOP)


def test_a_level_may_be_a_list_of_names(tmp_path):
    assert read(tmp_path, 'activities = ["A"]\nsubactivities = ["b", "c"]').names("subactivities") == [
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WORKSHOP.replace('"Tidy up"', "Tidy up"), "line 4.*need quotes"),
        (WORKSHOP.replace('["Build"]', '["Built"]'), "'Saw' is inside 'Built'"),
        (WORKSHOP.replace("Sweep", "saw"), "'saw' stands twice"),
        (WORKSHOP.replace("inside", "insde"), "entry 1: insde: unknown key"),
        (WORKSHOP.replace("[activities]", "[activites]"), "activites: unknown key"),
        ("", "activities"),
        ("format_version = 2\n" + WORKSHOP, "needs a newer earwitness"),
    ],
)
def test_a_fault_is_one_line_with_its_cause(tmp_path, text, cause):
    with pytest.raises(EarwitnessError, match=f"taxonomy.toml.*{cause}") as refusal:
        read(tmp_path, text)
    assert "\n" not in str(refusal.value)
