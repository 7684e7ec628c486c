"""What is being profiled: a bundle, or any ONNX file."""

import re
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stella_cli.config.target import Target
from stella_cli.runtime.bundle import MANIFEST_FILE, Bundle
from stella_cli.runtime.engines import STATE
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, file_sha256, key_of

Shape = list[int]
_LOADING_S = 120.0


def parse_shapes(options: list[str]) -> dict[str, Shape]:
    shapes = {}
    for option in options:
        name, _, sizes = option.rpartition("=")
        if not (name and re.fullmatch(r"[1-9][0-9]{0,8}([xX,][1-9][0-9]{0,8})*", sizes)):
            raise InputError(f"{option!r} is not an input's shape.", "Write it like --shape window=1x6x100.")
        shapes[name] = [int(size) for size in re.split("[xX,]", sizes)]
    return shapes


@dataclass(frozen=True)
class ModelFile:
    path: Path
    bundle: Bundle | None
    graph: dict[str, Any]
    hashes: dict[str, str]  # of every file that it needs, by path from its folder
    origin: dict[str, Any] = field(default_factory=dict)  # for results, if it stands in for another bundle

    @classmethod
    def open(
        cls,
        workspace: Workspace,
        source: Bundle | Path,
        shapes: dict[str, Shape] | None = None,
        loading_s: float | None = _LOADING_S,
    ) -> "ModelFile":
        """A plain file is run apart, for `loading_s` at most. None is for a file that stella wrote."""
        if isinstance(source, Path) and source.is_dir():
            source = Bundle.open(source)
        bundle = source if isinstance(source, Bundle) else None
        path = (source.model_path if isinstance(source, Bundle) else source).absolute()
        if not path.is_file():
            raise InputError(f"{path} does not exist.", "Give a bundle folder or an .onnx file.")
        digest = bundle.manifest.model_sha256 if bundle else file_sha256(path)  # `model_path` has checked it
        shapes = (shapes or {}) if bundle is None else {}

        def count() -> dict[str, Any]:
            from stella_cli.profiling.graph import describe  # onnx takes 0.4 s to load
            from stella_cli.profiling.graph_process import describe_apart

            return describe(path, {}) if bundle or not loading_s else describe_apart(path, shapes or {}, loading_s)

        graph = workspace.remembered("graphs", key_of(digest, shapes, version("stella-cli")), count)
        beside = [*graph["external_files"], *([MANIFEST_FILE] if bundle else [])]
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in beside):
            raise InputError(f"{path} keeps weights outside its folder.", "Save it with its data file beside it.")
        return cls(
            path, bundle, graph, {path.name: digest} | {name: file_sha256(path.parent / name) for name in beside}
        )

    @property
    def key(self) -> str:
        return key_of(self.hashes)

    @property
    def size_bytes(self) -> int:
        return sum((self.path.parent / name).stat().st_size for name in self.hashes)

    @property
    def has_memory(self) -> bool:
        return self.bundle is not None and any(spec["name"] == STATE for spec in self.graph["inputs"])

    def faults_on(self, target: Target) -> list[str]:
        """What the graph has that the target's runtime cannot load."""
        if target.is_local:  # its runtime is at hand, and has the last word
            return []
        graph = self.graph
        faults = [op for domain, op in graph["operators"] if not target.loads(op, domain)]
        if graph["opset"] > target.max_opset:
            faults.append(f"opset {graph['opset']} (it takes up to {target.max_opset})")
        if graph["ir_version"] > target.max_ir_version:
            faults.append(f"IR version {graph['ir_version']} (it takes up to {target.max_ir_version})")
        if target.static_shapes and not graph["static"]:
            faults.append("an input of free size")
        return faults

    def check_loads_on(self, target: Target) -> None:
        if faults := self.faults_on(target):
            raise InputError(
                f"{target.name} cannot load {self.path}, which has: {', '.join(faults)}.",
                f"Build a bundle for it with `stella quantize --target {target.name}`."
                if self.bundle
                else "Export the model again without these.",
            )
