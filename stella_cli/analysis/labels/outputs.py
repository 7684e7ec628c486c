"""Files that these commands write outside the workspace. They may hold hours of review, so none is lightly replaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, file_sha256, key_of

_WRITTEN = ("cache", "written")


@dataclass(frozen=True)
class Outputs:
    workspace: Workspace
    paths: Sequence[Path]

    @classmethod
    def claim(cls, workspace: Workspace, paths: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> "Outputs":
        """A path is free if nothing is there, or only what stella wrote there and nobody has changed."""
        outputs = cls(workspace, paths)
        for path in filter(Path.exists, paths):
            if any(path.samefile(source) for source in inputs):
                raise InputError(f"{path} is both read and written.", "Choose another --out.")
            if not overwrite and not outputs._receipt(path).exists():
                raise InputError(
                    f"{path} exists, and holds work that stella did not write.",
                    "Choose another --out, or add --overwrite.",
                )
        return outputs

    def record(self) -> None:
        self.workspace.folder(*_WRITTEN)
        for path in filter(Path.exists, self.paths):
            self._receipt(path).touch()

    def _receipt(self, path: Path) -> Path:
        return self.workspace.root.joinpath(*_WRITTEN, key_of(path.resolve(), file_sha256(path)))
