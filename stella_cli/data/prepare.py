"""From a profile to split windows: the one entry point that training and compiling use."""

from dataclasses import dataclass

from stella_cli.config.strict import Strict
from stella_cli.data.windows import Windows


class Signature(Strict):
    """What a model takes and gives. A run stores it; a bundle's manifest repeats it."""

    labels: tuple[str, ...]
    channels: tuple[str, ...]
    units: tuple[str, ...]  # "" where unknown
    channel_mean: tuple[float, ...]  # over training samples only
    channel_std: tuple[float, ...]
    rate_hz: float
    window_samples: int
    # Each inner group is one rigid device's x, y, z channel triples, accelerometer first; they rotate together.
    devices: tuple[tuple[tuple[int, int, int], ...], ...]


@dataclass(frozen=True)
class Prepared:
    signature: Signature
    train: Windows  # densely overlapping, so that sampling from them is a random crop
    validation: Windows  # half-overlapping
    test: Windows  # half-overlapping
    fingerprint: str  # changes whenever the content of any split does
    held_out: str  # says in words what validation and test hold, for reports
