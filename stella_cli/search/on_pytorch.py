"""What `stella profile --pytorch` hands to the usual timing loop."""

import dataclasses
from dataclasses import dataclass

from stella_cli.artifacts import find_bundle
from stella_cli.compiling.untrained import UNTRAINED, Untrained
from stella_cli.config.target import Target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.search.fit import Fitted, named, run_of, substitute
from stella_cli.workspace import Workspace

_OPENER = "stella_cli.compiling.pytorch_engine:open_bundle"
_SCHEMES = ("fp16", "fp32")
_FLOAT_ONLY = f"PyTorch is timed in {' or '.join(_SCHEMES)}"


@dataclass(frozen=True)
class OnPyTorch:
    workspace: Workspace
    local: Target  # which bundles are built for
    device: str

    @classmethod
    def open(cls, workspace: Workspace, device: str, target: Target, plan: Plan) -> "OnPyTorch":
        if plan.host or plan.estimate or not target.is_local:
            raise InputError("--pytorch measures on this machine.", "Leave out --target, --host and --estimate.")
        import torch

        from stella_cli.training.hardware import choose_device

        try:
            chosen = choose_device(device)
        except InputError as error:
            raise InputError(error.cause, "Use --pytorch cpu, or install a CUDA build of torch.") from error
        if chosen.type == "cuda" and torch.cuda.device_count() > 1:
            log.warning("Power and VRAM are those of the first GPU in nvidia-smi's list, whichever runs the model.")
        return cls(workspace, target, str(chosen))

    @property
    def schemes(self) -> tuple[str, ...]:
        """Best first."""
        return ("fp32",) if self.device == "cpu" else _SCHEMES

    def timing(self, plan: Plan) -> tuple[Target, Plan]:
        options = {"device": self.device, "workspace": str(self.workspace.root)}
        provider = self.local.provider if self.device == "cpu" else "CUDA graph"
        target = self.local.model_copy(update={"provider": provider, "provider_options": options})
        return target, dataclasses.replace(plan, opener=_OPENER)

    def trained(self, reference: str | None) -> ModelFile:
        """The bundle supplies golden outputs and counts; the weights come from its run."""
        fitted = Fitted(bundle := find_bundle(self.workspace, reference))
        if bundle.manifest.scheme not in _SCHEMES:
            problem = f"{_FLOAT_ONLY}, so not as {named(bundle)}."
            fitted = substitute(self.workspace, bundle, self.local, self.schemes, problem)
        elif not bundle.manifest.model.get("random_weights"):
            run_of(self.workspace, bundle, f"PyTorch needs the weights behind {named(bundle)}.")
        elif bundle.folder.resolve().parent != self.workspace.root / UNTRAINED:  # it could name any backbone
            raise InputError(f"{bundle.folder} has random weights from elsewhere.", "Use --random-weights instead.")
        return dataclasses.replace(ModelFile.open(self.workspace, fitted.bundle), origin=fitted.facts)

    def untrained(self, point: Untrained, scheme: str | None) -> ModelFile:
        scheme = (scheme or self.schemes[0]).lower()
        if scheme not in _SCHEMES:
            raise InputError(f"{_FLOAT_ONLY}, not {scheme}.", "Change --scheme, or leave out --pytorch.")
        return ModelFile.open(self.workspace, point.bundle(scheme, self.local))
