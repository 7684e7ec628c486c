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
    runs: int = 0  # and as many bundles and measurements, added to the usual case's workspace
    narrations: int = 35_500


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
    cases: tuple[str, ...] = ()  # those whose shape its work depends on
    reads: bool = False  # it has nothing to train or compile, so it should answer at once


_SHAPES = ("small", "usual", "channels", "window", "labels", "data")
_SEARCHED = ("usual", "labels", "data")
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


def _reading(line: str, *needs: str, cases: tuple[str, ...] = _SHAPES) -> Step:
    return Step(line, needs, (*cases, "runs"), reads=True)


def _working(line: str, *needs: str, cases: tuple[str, ...] = _SHAPES) -> Step:
    return Step(line, needs, cases)


STEPS = {
    "help": _reading("--help", cases=("usual",)),
    **{name: _reading(name, cases=("usual",)) for name in ("profiles", "targets", "doctor")},
    "inspect": _working("data inspect profile.toml", cases=(*_SHAPES, "files")),
    "inspect-again": _reading("data inspect profile.toml", "inspect", cases=(*_SHAPES, "files")),
    "python-prepare": _working(_PREPARE, cases=(*_SHAPES, "files")),
    "train": _working("train profile.toml"),
    "train-again": _reading("train profile.toml", "train"),
    "evaluate": _reading("evaluate {run}", "train"),
    "quantize": _working("quantize {run} --scheme int8-llm", "train"),
    "quantize-again": _reading("quantize {run} --scheme int8-llm", "quantize"),
    "export": _working("export {run}", "quantize", cases=("usual",)),
    "runs": _reading("runs", "quantize", cases=("usual",)),
    "evaluate-bundle": _working("evaluate {bundle}", "quantize"),
    "evaluate-stream": _working("evaluate {bundle} --stream", "quantize"),
    "profile": _working("profile {bundle} --paced-runs 0", "quantize"),
    "estimate": _reading("profile {bundle} --estimate", "profile"),
    "predict-minute": _reading("predict {bundle} minute.csv", "quantize"),
    "predict-all": _working("predict {bundle} recordings.csv", "quantize"),
    "python-stream": _reading(_STREAM, "quantize"),
    "deploy": _working("deploy {bundle} --folder deployed", "quantize", cases=("usual",)),
    "enrol": _working("enrol deployed/current minute.csv --label new", "deploy", cases=("usual",)),
    "sweep": _working("sweep profile.toml --scheme int8-llm --threads 1,2", "quantize", cases=("usual", "data")),
    "recommend": _working(_RECOMMEND, "quantize", cases=_SEARCHED),
    "recommend-again": _reading(f"{_RECOMMEND} --optimize size", "recommend", cases=_SEARCHED),
    "report": _reading("report", "recommend", cases=_SEARCHED),
    "report-again": _reading("report", "report", cases=_SEARCHED),
    "analyze": _working("analyze {run}", "train"),
    "analyze-again": _reading("analyze {run}", "analyze"),
    "personalize": _working("personalize {run} --data wearer.csv --quick", "train"),
    "study": _working("study layouts profile.toml --seeds 0 --folds none", "train", cases=("usual",)),
    "probe": _working("targets probe --output probed.toml", cases=("usual",)),
    "fetch": _working("data fetch usc-had --url {server}/download.zip", cases=("usual", "data")),
    "labels-propose": _working("labels propose narrations.csv --model ../llm --out asked.csv", cases=("usual",)),
    "labels-sample": _working("labels sample --size {reviewed}", cases=("usual", "data")),
    "labels-merge": _working("labels merge proposals.csv review.csv", "labels-sample", cases=("usual", "data")),
}
