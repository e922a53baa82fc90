import csv

import soundfile

from tests.commands import describe


def test_each_recording_has_a_row_and_so_has_silence(scene, tmp_path):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in" / "=yard.wav", scene[: 5 * 16000], 16000)
    soundfile.write(tmp_path / "in" / "SM_20260601_235950.wav", 0 * scene[:32000], 16000)
    describe(tmp_path / "in", "--recordings-table", tmp_path / "all.csv", "-j", 1)
    with (tmp_path / "all.csv").open(encoding="utf-8", newline="") as file:
        yard, silent = csv.DictReader(file)
    assert (yard["source"], yard["duration"], yard["sounds"]) == ("'=yard.wav", "5.0", "crow")
    assert yard["text"].startswith("A crow caws")
    assert list(silent.values())[1:] == [
        *("2.0", "2026-06-01T23:59:50", "2026-06-01T23:59:52", "Nothing was heard.", "", "0")
    ]
