"""The base of every settings table, and the one way to find and read a TOML file of them."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from stella_cli.runtime.errors import InputError

_PACKAGE = Path(__file__).parent.parent


class Strict(BaseModel):
    """Frozen settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, document: dict[str, Any], origin: str) -> Self:
        """Validate `document`, reporting every fault in one go."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            faults = "\n".join(
                f"  {'.'.join(map(str, fault['loc'])) or 'settings'}: "
                + ("unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, "))
                for fault in error.errors()
            )
            raise InputError(
                f"Cannot use {origin}:\n{faults}",
                "Correct these values; `stella profiles NAME` and `stella targets` show valid settings.",
            ) from error

    def changed(self, changes: dict[str, Any]) -> Self:
        """A validated copy. Keys may be dotted (`model.tokens`); a value of None changes nothing."""
        document = self.model_dump()
        for dotted, value in changes.items():
            if value is not None:
                for key in reversed(dotted.split(".")):
                    value = {key: value}
                document = merged(document, value)
        return self.checked(document, "these options")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def shipped(kind: str) -> dict[str, Path]:
    """The built-in files of `kind` ("profiles", "studies" or "targets"), by name."""
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    folder = _PACKAGE / kind if (_PACKAGE / kind).is_dir() else _PACKAGE.parent / kind
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(kind: str, name_or_path: str) -> Path:
    """A built-in file by name, or the user's own by path."""
    built_in = shipped(kind)
    if name_or_path.lower() in built_in:
        return built_in[name_or_path.lower()]
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    close = difflib.get_close_matches(name_or_path, built_in, n=1)
    raise InputError(
        f"{name_or_path!r} is neither one of the built-in {kind} nor a file.",
        (f"Did you mean {close[0]}? " if close else "") + f"Give a TOML file, or one of: {', '.join(built_in)}.",
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct the file and save it as UTF-8.") from error


def read_with_parents(kind: str, path: Path) -> dict[str, Any]:
    """A file's settings, laid over those of the built-in file that its `extends` key names."""
    document = read_toml(path)
    parent = document.pop("extends", None)
    if parent is None:
        return document
    if not isinstance(parent, str) or parent.lower() not in shipped(kind):
        raise InputError(f"{path} extends {parent!r}, which is not built in.", f"`stella {kind}` lists the choices.")
    return merged(read_with_parents(kind, shipped(kind)[parent.lower()]), document)
