"""Downloading a public data set from its publisher into the workspace."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from stella_cli.config.strict import shipped
from stella_cli.data.datasets.catalog import DOWNLOADS, Dataset, catalog, dataset_of
from stella_cli.data.datasets.native import READERS
from stella_cli.data.source import open_source
from stella_cli.progress import log, task
from stella_cli.runtime.channels import listed
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, file_sha256, read_json, require_unchanged, write_json

_RECEIPT = "download.json"


def fetch(name: str, workspace: Workspace, url: str | None = None) -> dict[str, Any]:
    """Download a data set once. `url` is a mirror's, and is held to the same checksums."""
    key = dataset_of(name.lower())
    if key is None:
        raise InputError(f"There is no data set {name!r} to fetch.", f"Choose one of: {listed(list(catalog()))}.")
    dataset = catalog()[key]
    if not (url := url or dataset.url):
        raise InputError(f"{dataset.title} cannot be downloaded without an agreement with its publisher.", dataset.how)
    archive = workspace.opened(DOWNLOADS, key, lambda draft: _download(key, dataset, url, draft), _verified)
    return {
        "name": key,
        "title": dataset.title,
        "path": str(archive),
        "checksum_verified": bool(dataset.sha256 or dataset.file_sha256),
        "licence": dataset.licence,
        "citation": dataset.citation,
        "profiles": [profile for profile in shipped("profiles") if profile in READERS and dataset_of(profile) == key],
    }


@dataclass
class _Bar:
    """The progress bar that Pooch expects."""

    show: Callable[..., None]
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.show(min(1, self.done / self.total) if self.total else 0, f"{self.done / 1e6:.0f} MB")

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _verified(folder: Path) -> Path:
    require_unchanged(archive := folder / f"{folder.name}.zip", read_json(folder / _RECEIPT, ["sha256"])["sha256"])
    return archive


def _download(key: str, dataset: Dataset, url: str, folder: Path) -> None:
    archive = folder / f"{key}.zip"
    by_hand = f"Or download {dataset.url or 'it'} yourself and give it with --data."
    log.info("%s. Licence: %s.", dataset.title, dataset.licence)
    pooch.get_logger().setLevel(logging.ERROR)
    with task(f"Downloading {url}", 1) as show:
        try:
            pooch.HTTPDownloader(progressbar=_Bar(show), chunk_size=1 << 20, timeout=30)(url, archive, None)
        except OSError as error:  # which the errors of Requests are
            raise InputError(f"{url} could not be downloaded ({error}).", f"Check the network. {by_hand}") from error

    corrupt = "The checksum of {} is not the known one, so the download was discarded."
    write_json(folder / _RECEIPT, {"sha256": (sha256 := file_sha256(archive))})
    if dataset.sha256 not in ("", sha256):
        raise InputError(corrupt.format(url), f"Try again. {by_hand}")
    with open_source(archive) as members:
        for ending, expected in dataset.file_sha256.items():
            if expected not in (member.sha256() for member in members if f"/{member}".endswith(f"/{ending}")):
                raise InputError(corrupt.format(ending), f"Try again. {by_hand}")
        readers = [reader for reader in READERS.values() if reader.dataset == key]
        if not any(reader.recognises(member) for reader in readers for member in members):
            raise InputError(f"What {url} sent is not {dataset.title}.", f"Check the address. {by_hand}")
