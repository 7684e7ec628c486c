"""Where each public data set comes from, and on what terms."""

import functools
from pathlib import Path

from pydantic import Field

from stella_cli.config.strict import Strict, read_toml
from stella_cli.workspace import Workspace

DOWNLOADS = "downloads"


class Dataset(Strict):
    title: str
    licence: str
    citation: str
    url: str = ""  # empty where the publisher offers no plain download
    how: str = ""  # what to do instead
    sha256: str = ""  # of the archive
    file_sha256: dict[str, str] = Field(default_factory=dict)  # by the end of a path inside it


@functools.cache
def catalog() -> dict[str, Dataset]:
    path = Path(__file__).with_name("catalog.toml")
    return {name: Dataset.checked(entry, str(path)) for name, entry in read_toml(path).items()}


def dataset_of(reader: str) -> str | None:
    """`opportunity-gestures` reads `opportunity`."""
    return next((name for name in catalog() if reader == name or reader.startswith(f"{name}-")), None)


def downloaded(reader: str, workspace: Workspace) -> Path | None:
    name = dataset_of(reader)
    archive = workspace.root / DOWNLOADS / str(name) / f"{name}.zip"
    return archive if name and archive.is_file() else None
