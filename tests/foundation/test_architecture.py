import ast
import subprocess
import sys
from pathlib import Path

import pytest

import stella_cli

PACKAGE = Path(stella_cli.__file__).parent
LAYERS = [
    *("__main__", "commands", "reports", "search", "compiling", "training", "analysis", "models", "profiling", "data"),
    *("artifacts", "workspace", "config", "progress", "__init__", "runtime"),
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    allowed = set(LAYERS[LAYERS.index(layer) :]) - (
        {"runtime"} if layer == "runtime" else set()
    )  # it is renamed on a device
    found = [(path.name, name.split(".")) for path in files for name in imports(path)]
    assert files
    assert [(file, parts) for file, parts in found if parts[0] == "stella_cli" and parts[1] not in allowed] == []
    if LAYERS.index(layer) >= LAYERS.index("profiling"):
        assert [file for file, parts in found if parts[0] in ("torch", "transformers")] == []


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(LAYERS)


def in_a_fresh_process(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_help_loads_no_heavy_library():
    loaded = in_a_fresh_process("import sys, stella_cli.commands.app; print(*sys.modules)")
    assert "typer" in loaded
    assert not {"torch", "numpy", "pydantic", "onnxruntime"} & set(loaded)


def test_onnx_runtime_is_told_to_send_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert in_a_fresh_process("import os, stella_cli; print(os.environ['ORT_DISABLE_TELEMETRY'])") == ["1"]
