import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import EarwitnessError
from earwitness.formats.event_tables import read_events
from earwitness.io.reading import read_text

HEADER = "filename\tonset\toffset\tevent_label\n"
ROWS = "a.wav\t0.5\t1234.25\tcafé door\na.wav\t2.0\t3.0\tdog\nb.wav\t\t\t\n"
CLEAN = HEADER + ROWS
EXPECTED = {"a.wav": [(0.5, 1234.25, "café door"), (2.0, 3.0, "dog")], "b.wav": []}


def read(tmp_path, content):
    path = tmp_path / "events.tsv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: [(e.start, e.end, e.label) for e in events] for name, events in read_events(path).items()}


SAME = {
    "clean": CLEAN,
    "no header": ROWS,
    "title over no header": "Field notes\n\n" + ROWS,
    "title": "Exported, May 2024\n\n" + CLEAN,
    "in a code fence": f"Here is the table:\n\n```tsv\n{CLEAN}```\n\nIs there anything else?\n",
    "commas in a code fence": "```csv\r\n" + CLEAN.replace("\t", ",") + "```",
    "no header in a code fence": f"~~~\n{ROWS}~~~\n",
    "a closing fence alone": f"{CLEAN}```\n",
    "a code block in a cell": 'file,start,end,label,notes\na.wav,.5,1234.25,café door,"See\n```\nx\n```\n"\n'
    "a.wav,2,3,dog\nb.wav\n",
    "markdown": "# Log\n\n| file | start | end | label |\n|:--|--:|:-:|---|\n"
    + "".join(f"| {row} |\n" for row in ROWS.replace("\t", " | ").splitlines()),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "excel's unicode text": CLEAN.encode("utf-16"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "commas": CLEAN.replace("\t", ", "),
    "semicolons and decimal commas": "sep=;\n" + HEADER.replace("\t", ";") + "a.wav;0,5;1.234,25;café door\n"
    "a.wav;2;3;dog\nb.wav;;;\n;;;\n",
    "thousands": CLEAN.replace("1234.25", "1,234.25"),
    "spaced thousands": CLEAN.replace("1234.25", "1\u202f234.25"),
    "clock times and units": CLEAN.replace("1234.25", "0:20:34.25").replace("0.5", "0.5 s"),
    "other names and order": "Label,End (s),Start Time,File Name,Notes\ndog,3,2,a.wav,x\n"
    "café door,1234.25,.5,a.wav\n,,,b.wav\n",
    "units and totals": HEADER + "\t(s)\t(s)\t\n" + ROWS + "\nTotal\t2.5\t1237.25\t\n",
    "sorted with its header": ROWS.replace("b.wav\t\t\t\n", HEADER + "b.wav\t\t\t\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAME[form]) == EXPECTED


def test_audacity_labels_are_one_recording(tmp_path):
    assert read(tmp_path, "1.0\t2.0\tdog\n\\\t100.0\t900.0\n3.0\t3.0\tDOG\n4\t5\tdog\n") == {
        "": [(1, 2, "dog"), (3, 3, "dog"), (4, 5, "dog")]
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00\x06\x00", "save it as"),
        (
            "filename,onset,offset\na.wav,1,2\n",
            "found the columns 'filename', 'onset', 'offset'.*event_label",
        ),
        (HEADER + "a.wav\t1\tNaN\tdog\n", "line 2: offset is 'NaN'"),
        (HEADER + "\na.wav\t3\t2\tdog\n", "line 3: offset 2 is before onset 3"),
        (HEADER + "a.wav\t1\t2\t\n", "event_label is empty"),
        (HEADER + "a.wav\t900\t1,200\tdog\n", "decimals or thousands"),
        ('file,start,end,label\na.wav,1,2,"dog\na.wav,3,4,cat\n', "line 2: unbalanced quotes"),
        ("filename,onset,offset,event_label\na.wav,1,5,2,5,dog\n", "more cells than columns"),
        ("onset,onset,offset,label\n1,1,2,dog\n", "two columns are named 'onset'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(EarwitnessError, match=rf"events\.tsv: .*{cause}"):
        read(tmp_path, content)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=40))
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.txt"
    path.write_bytes(f"label\n{text}\n".encode())
    assert read_text(path) == f"label\n{text}\n"
