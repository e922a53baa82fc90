"""Writes a split in MultiAct's format."""

from earwitness.formats.multiact import render_split
from earwitness.io.writes import write_text


def write_split(folder, activities):
    for name, text in render_split(activities).items():
        write_text(folder / name, text)
