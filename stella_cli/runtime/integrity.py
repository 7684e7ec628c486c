"""Telling a stored file that is whole, and its folder's own, from one that is not."""

from __future__ import annotations

import json
import re
import zlib
from pathlib import Path
from typing import Any

from .errors import InputError

# No JSON writer lays a file out like this, so one that a program has rewritten on purpose is not held to it.
_FIRST_LINE = re.compile(r'\{"(.{8})": "([0-9a-f]{8})",\n')


class Damaged(InputError):
    """A stored file is missing, cut short or changed. Making it again is the cure."""


def sealed(text: str) -> str:
    """A JSON object of several lines, with the CRC-32 of the others on its first."""
    body = text[len("{\n") :]
    return f'{{"checksum": "{zlib.crc32(body.encode()):08x}",\n{body}'


def unsealed(path: Path, newest_format: int | None = None) -> Any:
    """The document in a JSON file. ValueError if it is not as it was written."""
    require_own(path)
    text = path.read_text(encoding="utf-8-sig")
    document = json.loads(text)
    if newest_format is not None:
        found = document.get("format") if isinstance(document, dict) else None
        if type(found) is not int or found < 1:
            raise ValueError("it names no format")
        if found > newest_format:
            raise InputError(
                f"{path} has format {found}, from a later stella; this one reads up to {newest_format}.",
                "Upgrade stella. Nothing was changed.",
            )
    seal = _FIRST_LINE.match(text)
    if seal and seal.groups() != ("checksum", f"{zlib.crc32(text[seal.end() :].encode()):08x}"):
        raise ValueError("its checksum differs; if you edited it on purpose, set that to null")
    if isinstance(document, dict):
        document.pop("checksum", None)
    return document


def require_own(path: Path) -> None:
    """A link would let someone else's folder have any file read, and a pipe would never end."""
    if path.is_symlink() or not (path.is_file() or path.is_dir() or not path.exists()):
        raise InputError(
            f"{path} is a link or a special file, and stella reads only what lies in the folder itself.",
            "If you trust what it leads to, copy the folder with `cp -rL`.",
        )
