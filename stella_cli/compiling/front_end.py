"""The tower and projector alone, for a device that already hosts the LLM (section 6.1 of the paper)."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stella_cli.compiling.builder import save
from stella_cli.compiling.compiler import model_facts
from stella_cli.compiling.graph import make_lean
from stella_cli.compiling.lowering import lower
from stella_cli.compiling.outline import Shelf
from stella_cli.compiling.schemes import compiled_for
from stella_cli.compiling.trace import trace
from stella_cli.config.target import Target
from stella_cli.data.windows import Windows
from stella_cli.models.stella import Stella
from stella_cli.runtime.bundle import FORMAT_VERSION, MODEL_FILE
from stella_cli.runtime.errors import InputError
from stella_cli.training.evaluation import graph_outputs
from stella_cli.training.inference import BATCH, load_model
from stella_cli.training.metrics import summary
from stella_cli.training.runs import Run
from stella_cli.workspace import Workspace, file_sha256, key_of, read_json, require_unchanged, write_json

DESCRIPTION_FILE = "front-end.json"
OUTPUT = "sensor_embeddings"


class FrontEnd(nn.Module):
    def __init__(self, model: Stella) -> None:
        super().__init__()
        self.tower, self.projector = model.tower, model.projector

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        tokens, embedding = self.tower(window)
        return self.projector(tokens), embedding


def export_front_end(workspace: Workspace, run: Run, target: Target) -> dict[str, Any]:
    spec = run.profile.model
    if run.is_personal:
        raise InputError(f"Run {run.id} is personal, and a front end has no retrieval.", "Leave out --front-end.")
    if not spec.uses_llm or spec.llm_depth or spec.llm_tuning != "frozen":
        raise InputError(
            f"Run {run.id} does not use a whole, unchanged LLM, so a hosted one cannot stand in for it.",
            "Export it without --front-end, or train a STELLA model with the LLM frozen at full depth.",
        )
    key = key_of(run.id, run.record["weights_sha256"], compiled_for(target))
    folder, description = workspace.opened(
        "front-ends", key, lambda draft: _build(draft, workspace, run, target), _read
    )
    return {
        "bundle": str(folder),
        "front_end": True,
        "run": run.id,
        "model": description["model"],
        "scheme": "fp32",
        "target": target.name,
        "size_bytes": sum(path.stat().st_size for path in folder.iterdir()),
        "quantized_share": 0.0,
        "agreement": description["agreement"],
        **description["accuracy"],
    }


def _read(folder: Path) -> tuple[Path, dict[str, Any]]:
    description = read_json(folder / DESCRIPTION_FILE, ["model_sha256"], FORMAT_VERSION)
    require_unchanged(folder / MODEL_FILE, description["model_sha256"])
    return folder, description


def _build(folder: Path, workspace: Workspace, run: Run, target: Target) -> None:
    data, model = run.data(workspace), cast(Stella, load_model(run))

    @torch.inference_mode()
    def through_llm(windows: Windows) -> np.ndarray:
        sensor = torch.from_numpy(graph_outputs(folder / MODEL_FILE, windows, "Scoring the front end", OUTPUT))
        return torch.cat([model.head(model.llm(batch)) for batch in sensor.split(BATCH)]).numpy()

    shelf = Shelf(workspace, key_of(run.id, run.record["weights_sha256"], OUTPUT))
    with workspace.machine():
        graph = trace(FrontEnd(model), run.signature, (OUTPUT, "embedding"), shelf)
        make_lean(graph)
        lower(graph, target)
        save(graph, folder / MODEL_FILE, target)
        validation, test = through_llm(data.validation), through_llm(data.test)
    description = {
        "format": FORMAT_VERSION,
        **run.signature.model_dump(include={"labels", "channels", "units", "rate_hz", "window_samples"}),
        "run": run.id,
        "model": model_facts(run),
        "model_sha256": file_sha256(folder / MODEL_FILE),
        "order": ["sensor", "prompt", "label"] if model.paper_layout else ["prompt", "sensor", "label"],
        "prompt": run.profile.model.prompt,
        "prompt_tokens": model.prompt_tokens,
        "label_tokens": model.label_tokens,
        "scoring": "mean-log-likelihood" if model.paper_layout else "sum-among-label-tokens",
        "label_offsets": model.label_offsets.tolist(),
        "sharpness": float(model.sharpness),
        "agreement": float(np.mean(validation.argmax(1) == run.validation_scores().argmax(1))),
        "accuracy": {"validation": summary(data.validation, validation), "test": summary(data.test, test)},
    }
    write_json(folder / DESCRIPTION_FILE, description)
