"""Where a backbone's files are, and which revision they are. The network is used only for what is not yet here."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stella_cli.config.model import ModelSpec
from stella_cli.progress import log, paused
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import file_sha256, key_of

RANDOM_PREFIX = "random:"
# For a model's `from_pretrained`: its config could name kernels, which Transformers would download and run.
NO_OUTSIDE_CODE: dict[str, Any] = {
    "trust_remote_code": False,
    "attn_implementation": None,
    "experts_implementation": None,
}
_TEXT_FILES = ["*.json", "*.jinja", "merges.txt", "*.model"]


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    revision: str


def pinned(spec: ModelSpec) -> ModelSpec:
    """`spec`, resolved, with the exact backbone that it means today. Downloads the backbone if need be."""
    spec = spec.resolved()
    if not spec.uses_llm or spec.backbone.startswith(RANDOM_PREFIX):
        return spec
    source = locate_backbone(spec.backbone, spec.revision)
    return spec.model_copy(update={"backbone": source.name, "revision": source.revision})


def locate_backbone(name: str, revision: str | None) -> Source:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith("."):
            raise InputError(
                f"The backbone folder {name} does not exist.", "Restore it, or give --backbone a hub name."
            )
        snapshot = _snapshot(name, revision)
        return Source(name, snapshot, snapshot.name)
    files = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".bin", ".json"))
    found = key_of([_digest(path.resolve(), path.stat().st_mtime_ns) for path in files])
    if revision not in (None, found):
        raise InputError(
            f"The backbone in {name} has changed since this run was trained.", "Restore it, or train again."
        )
    return Source(str(folder.resolve()), folder, found)


@functools.cache
def _digest(path: Path, modified: int) -> str:
    return file_sha256(path)


def _snapshot(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import constants, utils

    def fetch(weights: str, offline: bool) -> Path | None:
        patterns = [*_TEXT_FILES, weights]
        folder = Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"], local_files_only=offline
            )
        )
        return folder if any(folder.glob(weights)) and any(folder.glob("tokenizer*")) else None

    formats = ("model*.safetensors", "pytorch_model*.bin")
    for weights in formats:
        try:
            if folder := fetch(weights, offline=True):
                return folder
        except (OSError, ValueError):
            continue
    log.info("Downloading %s from Hugging Face; this happens once.", name)
    try:
        with paused():  # the hub draws its own bars
            if not constants.HF_HUB_DISABLE_PROGRESS_BARS:
                utils.enable_progress_bars()  # loading an earlier backbone turned them off
            for weights in formats:
                if folder := fetch(weights, offline=False):
                    return folder
        cause = "it has no PyTorch weights with a tokenizer"
    except (OSError, ValueError, hub.errors.HTTPError) as error:
        cause = str(error).splitlines()[0]
    raise InputError(
        f"Could not download the backbone {name}: {cause}",
        "Check the name and the network, or give --backbone a folder that holds the model. "
        "`stella train --model linear` needs no download.",
    )
