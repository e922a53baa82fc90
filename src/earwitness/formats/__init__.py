"""Readers and writers of the files that other tools use: tables, tiers, subtitles, markers and text."""

# Each output format, with its file ending and the function that writes it. Scores are streamed instead.
WRITERS = {
    "text": (".txt", "formats.outline:render_text"),
    "json": (".json", "formats.json:render"),
    "jsonl": (".jsonl", "formats.json:render_lines"),
    "html": (".html", "web.pages:render"),
    "csv": (".csv", "formats.write_tables:render_csv"),
    "audacity": (".audacity.txt", "formats.write_tables:render_audacity"),
    "raven": (".raven.txt", "formats.write_tables:render_raven"),
    "dcase": (".dcase.tsv", "formats.write_tables:render_dcase"),
    "scores": (".scores.tsv", ""),
    "textgrid": (".TextGrid", "formats.write_tiers:render_textgrid"),
    "eaf": (".eaf", "formats.write_tiers:render_eaf"),
    "vtt": (".vtt", "formats.subtitles:render_subtitles"),
    "srt": (".srt", "formats.subtitles:render_subtitles"),
    "reaper": (".reaper.csv", "formats.markers:render_reaper"),
    "edl": (".edl", "formats.markers:render_edl"),
    "premiere": (".premiere.xml", "formats.markers:render_premiere"),
}
FORMATS = {format: ending for format, (ending, _) in WRITERS.items()}
PAGE_SOUND, PAGE_SOUND_ENDING = "html-sound", ".html.mp3"  # the copy of its sound beside a long report
ENDINGS = FORMATS | {PAGE_SOUND: PAGE_SOUND_ENDING}
