"""Files that these commands write outside the workspace. They may hold hours of review, so none is lightly replaced."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, file_sha256, key_of, replacing

_WRITTEN = ("cache", "written")


@dataclass(frozen=True)
class Outputs:
    workspace: Workspace

    @classmethod
    def claim(cls, workspace: Workspace, paths: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> "Outputs":
        """A path is free if nothing is there, or only what stella wrote there and nobody has changed."""
        outputs = cls(workspace)
        for path in filter(Path.exists, paths):
            if any(path.samefile(source) for source in inputs):
                raise InputError(f"{path} is both read and written.", "Choose another --out.")
            if not overwrite and not outputs._receipt(path, path).exists():
                raise InputError(
                    f"{path} exists, and holds work that stella did not write.",
                    "Choose another --out, or add --overwrite.",
                )
        return outputs

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a draft. Its receipt comes first, so that a command that is killed never disowns its own file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            yield draft
            self.workspace.folder(*_WRITTEN)
            self._receipt(path, draft).touch()

    def _receipt(self, path: Path, content: Path) -> Path:
        return self.workspace.root.joinpath(*_WRITTEN, key_of(path.resolve(), file_sha256(content)))
