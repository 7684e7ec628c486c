"""A profile is a workload: data, split, window, model and recipe."""

from pathlib import Path

from stella_cli.config.data import DataSpec, SplitSpec, WindowSpec
from stella_cli.config.model import ModelSpec
from stella_cli.config.recipe import Recipe
from stella_cli.config.strict import Strict, locate, read_with_parents

DEFAULT_PROFILE = "watch"
OWN_DATA_PROFILE = "own-data"


class Profile(Strict):
    name: str
    description: str = ""
    data: DataSpec = DataSpec()
    split: SplitSpec = SplitSpec()
    window: WindowSpec = WindowSpec()
    model: ModelSpec = ModelSpec()
    recipe: Recipe = Recipe()


def load_profile(name_or_path: str | None = None, data: Path | None = None) -> Profile:
    """Load a profile, reading from `data` if given. Data with no profile gets neutral settings, not the demo's."""
    path = locate("profiles", name_or_path or (OWN_DATA_PROFILE if data else DEFAULT_PROFILE))
    profile = Profile.checked(read_with_parents("profiles", path) | {"name": path.stem}, f"the profile {path}")
    if data is None and profile.data.path is not None:
        data = path.parent / profile.data.path.expanduser()
    beside = path.parent / profile.model.backbone  # like the recordings, a folder is looked for beside the profile
    backbone = str(beside.resolve()) if beside.is_dir() else None
    return profile.changed({"data.path": data and data.resolve(), "model.backbone": backbone})
