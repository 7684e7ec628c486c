"""The state of a stage in training, and its copy on disk."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from stella_cli.progress import log
from stella_cli.workspace import replacing


@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    hurried: bool = False
    averaged_steps: int = 0
    best_f1: float = -1.0
    epochs_since_best: int = 0


@dataclass
class TrainingState:
    weights: dict[str, Tensor]  # the model's own tensors, updated in place
    optimizer: torch.optim.Optimizer
    position: Position = field(default_factory=Position)
    kept: dict[str, Tensor] = field(default_factory=dict)  # the running average
    best: dict[str, Tensor] = field(default_factory=dict)  # at the best validation score so far

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, value in weights.items():
            self.weights[name].copy_(value)

    def snapshot(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.weights.items()}

    def save(self, path: Path) -> None:
        tensors = {f"weights/{name}": value for name, value in self.weights.items()}
        tensors |= {f"kept/{name}": value for name, value in self.kept.items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        with replacing(path) as draft:
            tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
            position = json.dumps(asdict(self.position))
            draft.write_bytes(save(tensors, {"position": position, "checksum": _checksum(position, tensors)}))

    def resume(self, path: Path) -> None:
        if not path.exists():
            return
        try:
            with safe_open(path, "pt") as file:
                facts = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            whole = facts["checksum"] == _checksum(facts["position"], tensors)
        except (SafetensorError, KeyError):
            whole = False
        if not whole:
            log.warning("The checkpoint is damaged, so this stage starts again.")
            return
        moments: dict[int, dict[str, Tensor]] = {}
        for stored, value in tensors.items():
            kind, name = stored.split("/", 1)
            if kind == "weights":
                self.weights[name].copy_(value)
            elif kind in ("kept", "best"):
                getattr(self, kind)[name] = value.to(self.weights[name].device)
            else:
                index, moment = name.split("/")
                moments.setdefault(int(index), {})[moment] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.position = Position(**json.loads(facts["position"]))
        log.info("Resuming from step %d.", self.position.step)


def _checksum(position: str, tensors: dict[str, Tensor]) -> str:
    """safetensors checks a file's layout, but not its numbers."""
    crc = zlib.crc32(position.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(
            tensors[name].detach().reshape(-1).view(torch.uint8).numpy().data, zlib.crc32(name.encode(), crc)
        )
    return f"{crc:08x}"
