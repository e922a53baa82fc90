"""Readers and writers of the files that other tools use: tables, tiers, subtitles, markers and text."""

# Each output format with its file ending.
FORMATS = {
    "text": ".txt",
    "json": ".json",
    "jsonl": ".jsonl",
    "html": ".html",
    "csv": ".csv",
    "audacity": ".audacity.txt",
    "raven": ".raven.txt",
    "dcase": ".dcase.tsv",
    "scores": ".scores.tsv",
    "textgrid": ".TextGrid",
    "eaf": ".eaf",
    "vtt": ".vtt",
    "srt": ".srt",
    "reaper": ".reaper.csv",
    "edl": ".edl",
    "premiere": ".premiere.xml",
}
PAGE_SOUND, PAGE_SOUND_ENDING = "html-sound", ".html.mp3"  # the copy of its sound beside a long report
ENDINGS = FORMATS | {PAGE_SOUND: PAGE_SOUND_ENDING}
