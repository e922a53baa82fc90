"""The pages that `describe -o` writes: the index, the links, and the sound beside a long report."""

from pathlib import Path

import pytest
import soundfile

import earwitness
from earwitness.driver import run
from earwitness.web import sound
from tests.commands import describe, identities, outputs
from tests.export.browser import RATE, heard, ladder

COPY = Path("out/day 2/a.aiff.html.mp3")


@pytest.fixture(autouse=True)
def long_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", 1)
    monkeypatch.setattr(
        run, "run_in_processes", lambda jobs, plan, *_: (run.describe_file(job, plan) for job in jobs)
    )
    Path("in/day 2").mkdir(parents=True)
    soundfile.write("in/day 2/a.aiff", ladder(4), RATE)


def status(*flags):
    return describe(Path("in").absolute(), "-o", "out", "-f", "html", *flags).returncode


def test_the_index_names_what_failed_and_its_reports_play_and_lead_back(page, tmp_path):
    Path("in/diary.wav").write_text("Dear diary")
    cause = describe("in/diary.wav").stderr.strip().partition("diary.wav: ")[2]
    assert status("--start", 3) == 1
    page.goto((tmp_path / "out/index.html").as_uri())
    assert cause and page.inner_text("#failed p") == f"diary.wav {cause}"
    page.get_by_role("link").click()
    page.wait_for_selector("#totals:not(:empty)")
    assert list(heard(page, lambda: page.keyboard.press(" "))) == [3]
    page.get_by_role("link", name="All recordings").click()
    page.wait_for_url((tmp_path / "out/index.html").as_uri())


def test_an_index_is_written_when_all_fail():
    Path("in/day 2/a.aiff").write_text("Dear diary")
    assert status() == 1
    assert "1 file could not be described" in Path("out/index.html").read_text(encoding="utf-8")


def test_the_copy_is_made_once_made_again_if_lost_and_goes_with_its_page():
    assert status() == 0
    first = identities(Path("out"))[COPY.relative_to("out").as_posix()]
    assert status() == 0 and first in identities(Path("out")).values()
    COPY.unlink()
    assert status() == 0 and soundfile.info(COPY).duration == pytest.approx(4, abs=0.2)
    assert status("--end", 2) == 0 and soundfile.info(COPY).duration == pytest.approx(2, abs=0.2)
    assert status("--end", 0.5) == 0
    assert set(outputs(Path("out"))) == {"index.html", "day 2/a.aiff.html"}


def test_a_file_with_the_name_of_the_copy_is_kept_and_no_page_plays_it():
    COPY.parent.mkdir(parents=True)
    COPY.write_text("mine")
    assert status() == 1
    assert COPY.read_text() == "mine" and not COPY.with_suffix("").exists()
    assert "<a " not in Path("out/index.html").read_text(encoding="utf-8")


def test_python_saves_the_copy_too():
    earwitness.describe("in/day 2/a.aiff").save("page.html")
    assert 'src="./page.html.mp3"' in Path("page.html").read_text(encoding="utf-8")
    assert soundfile.info("page.html.mp3").duration == pytest.approx(4, abs=0.2)
