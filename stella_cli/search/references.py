"""From what a user names to a model that the target can load."""

import dataclasses
from pathlib import Path

from stella_cli.artifacts import find_bundle
from stella_cli.config.target import Target
from stella_cli.profiling.model_file import ModelFile, Shape
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE
from stella_cli.workspace import Workspace


def model_for(
    workspace: Workspace, reference: str | None, target: Target, shapes: dict[str, Shape], loading_s: float
) -> ModelFile:
    """Any ONNX file as it is, or a bundle as `bundle_model_for` gives it."""
    path = Path(reference or "")
    in_bundle = path.name == MODEL_FILE and path.with_name(MANIFEST_FILE).is_file()
    if path.suffix.lower() == ".onnx" and not in_bundle:
        return ModelFile.open(workspace, path, shapes, loading_s)
    return bundle_model_for(workspace, reference, target)


def bundle_model_for(workspace: Workspace, reference: str | None, target: Target) -> ModelFile:
    """A bundle (by default the newest), or the nearest one that suits the target."""
    model = ModelFile.open(workspace, bundle := find_bundle(workspace, reference))
    if not model.faults_on(target):
        return model
    from stella_cli.search.fit import bundle_for_target

    fitted = bundle_for_target(workspace, bundle, target)
    return dataclasses.replace(ModelFile.open(workspace, fitted.bundle), origin=fitted.facts)
