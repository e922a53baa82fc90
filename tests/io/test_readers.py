import csv

import pytest

from benchmarks.everyday import read_everyday
from earwitness.formats import audioset, multiact
from earwitness.formats.label_tables import read_captions, read_grounding, read_labels, read_sequences
from earwitness.formats.multiact import EPIC_CLASSES
from earwitness.ontology.audioset import read_class_names


def write(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return tmp_path / "table.csv"


def test_audiocaps_rows_are_grouped_by_clip(data):
    clips = read_captions(data / "audiocaps" / "val.csv")
    assert len(clips) == 495
    assert {len(clip.captions) for clip in clips} == {5}


def test_grounding_keeps_each_caption_once(data):
    path = data / "audiogrounding" / "val.csv"
    assert sum(len(clip.captions) for clip in read_captions(path)) == len(
        {(caption.youtube_id, caption.caption) for caption in read_grounding(path)}
    )


def test_audioset_weak_table_as_distributed(tmp_path):
    path = write(
        tmp_path,
        "# Segments csv created Sun Mar  5 10:54:31 2017\n# num_ytids=2, num_segs=2\n"
        "# YTID, start_seconds, end_seconds, positive_labels\n"
        '--abcdefghi, 30.000, 40.000, "/m/09x0r,/t/dd00088"\nY_bcdefghij, 0.000, 10.000, "/m/012xff"\n',
    )
    assert audioset.read_weak(path) == [
        audioset.Segment("--abcdefghi", 30.0, ("/m/09x0r", "/t/dd00088")),
        audioset.Segment("Y_bcdefghij", 0.0, ("/m/012xff",)),
    ]


def test_audioset_strong_table_as_distributed(tmp_path):
    path = write(
        tmp_path,
        "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\na_cdefghi_1_30000\t0.5\t1.25\t/m/09x0r\n",
    )
    (segment,) = audioset.read_strong(path)
    assert (segment.youtube_id, segment.start_seconds, segment.ids) == ("a_cdefghi_1", 30.0, ("/m/09x0r",))
    assert (segment.events[0].start, segment.events[0].end) == (0.5, 1.25)


@pytest.mark.parametrize(
    "text", ['index,mid,display_name\n0,/m/0463cq4,"Crying, sobbing"\n', "/m/0463cq4\tCrying, sobbing\n"]
)
def test_audioset_class_names(tmp_path, text):
    assert read_class_names(write(tmp_path, text)) == {"/m/0463cq4": "Crying, sobbing"}


def test_everyday_sounds_include_descendants(data):
    ontology = audioset.read_ontology(data / "audioset" / "ontology.json")
    sounds = {sound.group: sound for sound in read_everyday(data / "audioset" / "everyday.csv", ontology)}
    assert len(sounds) == 48
    assert ontology.ids["Bark"] in sounds["dog"].ids
    assert ontology.parents[ontology.ids["Bark"]] == [ontology.ids["Dog"]]


def test_epic_ids_are_the_published_ones(data):
    with (data / "epic_sounds" / "EPIC_Sounds_validation.csv").open(encoding="utf-8") as table:
        assert {int(row["class_id"]): row["class"] for row in csv.DictReader(table)} == dict(
            enumerate(EPIC_CLASSES)
        )


def test_multiact_goes_by_the_id_where_the_name_disagrees(data):
    activities = multiact.read_split(data / "multiact" / "evaluation")
    steps = [step for activity in activities for step in activity.subactivities]
    assert (len(activities), len(steps), sum(len(step.events) for step in steps)) == (6, 78, 813)
    assert {step.label for step in steps if step.class_id == 6} == {"PanCook"}
    assert all(activity.caption and activity.summary for activity in activities)


def test_labels_in_rows_or_cells(tmp_path):
    path = write(tmp_path, 'File,Class\na,"Crying, sobbing"\na,dog\nb,dog; cat\n')
    assert read_labels(path) == {"a": {"Crying, sobbing": 1, "dog": 1}, "b": {"dog": 1, "cat": 1}}


def test_columns_of_scores_leave_out_remarks(tmp_path):
    path = write(tmp_path, "id;dog;cat;remarks\na;0,75;0,25;checked\nb;0;1;\n")
    assert read_labels(path) == {"a": {"dog": 0.75, "cat": 0.25}, "b": {"dog": 0, "cat": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "id,sequence\na,Saw Drill\nb,Sand\n",
        "id,sequence\na,\"['Saw', 'Drill']\"\nb,['Sand']\n",
        "id,steps\na,Saw -> Drill\nb,Sand\n",
        "id,step\na,Saw\nb,Sand\na,Drill\n",
        "a\tSaw Drill\nb\tSand\n",
    ],
)
def test_sequences_in_a_cell_or_in_rows(tmp_path, text):
    assert read_sequences(write(tmp_path, text)) == {"a": ["Saw", "Drill"], "b": ["Sand"]}
