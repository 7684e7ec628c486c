"""What everything.py times: the shapes of its inputs, and the commands."""

from dataclasses import dataclass

RATE_HZ, SUBJECTS = 50, 10


@dataclass(frozen=True)
class Case:
    channels: int = 6
    samples: int = 100  # in a window
    labels: int = 8
    rows: int = 250_000
    files: int = 1
    runs: int = 0  # and as many bundles and measurements, in the workspace beforehand
    narrations: int = 35_500

    @property
    def recordings(self) -> str:
        return "recordings" if self.files > 1 else "recordings.csv"


CASES = {
    "small": Case(channels=3, samples=24, labels=2, rows=25_000),
    "usual": Case(),
    "channels": Case(channels=60),
    "window": Case(samples=1000),
    "labels": Case(labels=100),
    "data": Case(rows=2_500_000, narrations=355_000),  # as many narrations as HiT-HAR has
    "files": Case(files=2000),
    "runs": Case(runs=1000),
}


@dataclass(frozen=True)
class Step:
    line: str  # {run} and {bundle} are what `train` and `quantize` made
    needs: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # all that can affect it
    reads: bool = False  # it has nothing to train or compile, so it should answer at once


_EVERY, _ONE = tuple(CASES), ("usual",)
_STREAM = """python -c '
import sys, numpy
from stella_cli.runtime.stream import Stream
samples = numpy.loadtxt("minute.csv", delimiter=",", skiprows=1, usecols=range(4, 4 + {channels}))
with Stream(sys.argv[1]) as stream:
    assert sum(len(stream.push(sample)) for sample in samples)
' {bundle}"""
_PREPARE = """python -c '
from pathlib import Path
from stella_cli.config.profile import load_profile
from stella_cli.data.prepare import prepare
from stella_cli.workspace import Workspace
prepare(load_profile("profile.toml"), Workspace.open())'"""
_RECOMMEND = "recommend profile.toml --stride 1s --budget 4s"


def _reading(line: str, *needs: str, cases: tuple[str, ...] = _EVERY) -> Step:
    return Step(line, needs, cases, reads=True)


def _working(line: str, *needs: str, cases: tuple[str, ...] = _EVERY) -> Step:
    return Step(line, needs, cases)


STEPS = {
    "help": _reading("--help", cases=_ONE),
    **{name: _reading(name, cases=_ONE) for name in ("profiles", "targets", "doctor")},
    "inspect": _working("data inspect profile.toml"),
    "inspect-again": _reading("data inspect profile.toml", "inspect"),
    "python-prepare": _working(_PREPARE),
    "train": _working("train profile.toml"),
    "train-again": _reading("train profile.toml", "train"),
    "evaluate": _reading("evaluate {run}", "train"),
    "quantize": _working("quantize {run} --scheme int8-llm", "train"),
    "quantize-again": _reading("quantize {run} --scheme int8-llm", "quantize"),
    "export": _working("export {run}", "quantize"),
    "runs": _reading("runs", "quantize"),
    "evaluate-bundle": _working("evaluate {bundle}", "quantize"),
    "evaluate-stream": _working("evaluate {bundle} --stream", "quantize"),
    "profile": _working("profile {bundle} --paced-runs 0", "quantize"),
    "estimate": _reading("profile {bundle} --estimate", "profile"),
    "predict-minute": _reading("predict {bundle} minute.csv", "quantize"),
    "predict-all": _working("predict {bundle} {recordings}", "quantize"),
    "python-stream": _reading(_STREAM, "quantize"),
    "deploy": _working("deploy {bundle} --folder deployed", "quantize"),
    "enrol": _working("enrol deployed/current minute.csv --label new", "deploy"),
    "sweep": _working("sweep profile.toml --scheme int8-llm --threads 1,2", "quantize"),
    "recommend": _working(_RECOMMEND, "quantize"),
    "recommend-again": _reading(f"{_RECOMMEND} --optimize size", "recommend"),
    "report": _reading("report", "recommend"),
    "report-again": _reading("report", "report"),
    "analyze": _working("analyze {run}", "train"),
    "analyze-again": _reading("analyze {run}", "analyze"),
    "personalize": _working("personalize {run} --data wearer.csv --quick", "train"),
    "study": _working("study layouts profile.toml --seeds 0 --folds none", "train"),
    "probe": _working("targets probe --output probed.toml", cases=_ONE),
    "fetch": _working("data fetch usc-had --url {server}/download.zip", cases=("small", "usual", "data")),
    "labels-propose": _working("labels propose narrations.csv --model ../llm --out asked.csv", cases=_ONE),
    "labels-sample": _working("labels sample --size {reviewed}", cases=("usual", "data")),
    "labels-merge": _working("labels merge proposals.csv review.csv", "labels-sample", cases=("usual", "data")),
}
