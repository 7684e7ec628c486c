"""Choosing the reader for some files: a public data set's own, or the general one."""

from pathlib import Path

from stella_cli.config.data import DataSpec
from stella_cli.data.datasets import native, watch
from stella_cli.data.datasets.catalog import catalog
from stella_cli.data.own_files import read_own_files
from stella_cli.data.recording import Recording
from stella_cli.data.source import open_source
from stella_cli.runtime.channels import listed
from stella_cli.runtime.errors import InputError

OWN_FILES = "files"
BY_POSITION = {name for name, reader in native.READERS.items() if not reader.columns}  # they fix the channels' order


def read_recordings(spec: DataSpec, labelled: bool = True) -> tuple[str, list[Recording]]:
    """The name of the reader that fitted, and what it read."""
    if spec.reader not in (known := ["auto", OWN_FILES, "watch", *native.READERS]):
        raise InputError(f"There is no reader {spec.reader!r}.", f"Set data.reader to one of: {listed(known, 20)}.")
    if spec.path is None and spec.reader == "watch":
        return "watch", list(watch.read())
    if spec.path is None:
        dataset = native.READERS[spec.reader].dataset if spec.reader in native.READERS else ""
        fetchable = dataset and catalog()[dataset].url
        raise InputError(
            "This profile needs recordings, and none were given.",
            "Give them with --data" + (f", or download them with `stella data fetch {dataset}`." if fetchable else "."),
        )
    with open_source(Path(spec.path)) as members:
        for name in sorted(native.READERS, key=lambda name: name != spec.reader) if spec.reader != OWN_FILES else ():
            reader = native.READERS[name]
            if own := [member for member in members if reader.recognises(member)]:
                recordings = list(reader.read(own, members, spec))
                for recording in recordings:
                    recording.format = catalog()[reader.dataset].title
                return name, recordings
        return OWN_FILES, read_own_files(members, spec, labelled)
