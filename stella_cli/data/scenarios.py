"""The setting that each recording was made in, from a `scenario_labels.csv` among the recordings."""

from pathlib import Path, PurePosixPath

from stella_cli.data.recording import Recording, same_text
from stella_cli.data.sheets import read_sheet
from stella_cli.data.source import open_source
from stella_cli.progress import log

SCENARIO_FILE = "scenario_labels.csv"
_COLUMNS = {"video_uid": ("video", "recording", "file"), "scenario": ()}


def scenarios_of(recordings: list[Recording], data: Path | None) -> list[str]:
    """One for each recording; "" where none is given."""
    given: dict[str, str] = {}
    spellings: dict[str, str] = {}
    if data:
        with open_source(data) as members:
            for member in (member for member in members if member.path.name.lower() == SCENARIO_FILE):
                with member.on_disk() as path:
                    for _, row in read_sheet(path, _COLUMNS, _COLUMNS):
                        scenario = spellings.setdefault(same_text(row["scenario"]), row["scenario"])
                        given[row["video_uid"].lower()] = scenario
    if not given:
        return [""] * len(recordings)
    found = [next((given[name] for name in _names(recording) if name in given), "") for recording in recordings]
    if not any(found):
        log.warning("%s names none of the recordings, such as %s.", SCENARIO_FILE, recordings[0].name)
    return found


def _names(recording: Recording) -> list[str]:
    path = PurePosixPath(recording.name.lower())
    return [name for name in (str(path), path.name, path.stem, recording.subject.lower()) if name]
