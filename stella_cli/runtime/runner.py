"""The program that runs on a device, with only this folder:  sensor-program | python3 -m runtime.runner BUNDLE"""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any, Callable

from . import lines
from .bundle import Bundle
from .columns import Hints, pairs
from .decisions import Rules
from .engines import Engine
from .enrolment import Enrolment, check_label
from .errors import InputError, StellaError, printable
from .knowledge import Knowledge
from .output import FORMATS
from .stream import Stream


def enrol_lines(enrolment: Enrolment, source: Path, hints: Hints, label: str, seconds: float | None) -> dict[str, Any]:
    """Read until the input ends, or until `seconds` of it have been taken in."""
    check_label(label)
    with lines.opened(source) as file:
        one_by_one = ([line] for batch in lines.read_lines(file) for line in batch)
        for _ in lines.predict_lines(enrolment, one_by_one, hints):
            if enrolment.seconds + 1e-6 >= (seconds or math.inf):
                break
    return enrolment.save(label)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Read sample lines and write predictions.")
    parser.add_argument("bundle")
    parser.add_argument("file", nargs="?", default="-", help="a text file or serial port; by default standard input")
    parser.add_argument("--format", choices=FORMATS, default="csv")
    parser.add_argument("--stride", type=float, help="seconds between predictions")
    parser.add_argument("--smooth", type=float, default=0, help="seconds to average over")
    parser.add_argument("--segments", action="store_true", help="one row for each run of one activity")
    parser.add_argument("--min-confidence", type=float, default=0, help="say unknown below this")
    parser.add_argument("--reject-unfamiliar", action="store_true", help="say unknown far from the training data")
    parser.add_argument("--rate", type=float, help="samples a second, for lines without a time")
    parser.add_argument("--columns", default="", help="names for lines without a header, as in time,ax,ay,az")
    parser.add_argument("--rename", help="as in x=acc_x,y=acc_y,z=acc_z")
    parser.add_argument("--units", help="as in acc=g,gyro=deg/s,time=ms")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--any-scale", action="store_true", help="accept values far from the training data's")
    parser.add_argument("--knowledge", help="the folder of enrolments; by default in the bundle")
    parser.add_argument("--seconds", type=float, help="with --enrol, stop after this much input")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--enrol", metavar="LABEL", help="store the input as an example of this activity")
    instead.add_argument("--list", action="store_true", help="show what is enrolled")
    instead.add_argument("--erase", metavar="LABEL")
    instead.add_argument("--erase-all", action="store_true")
    return parser


def _run(options: argparse.Namespace, open_engine: Callable[..., Engine] | None) -> None:
    bundle = Bundle.open(options.bundle)
    erasing = options.erase_all or options.erase is not None
    if erasing or options.list:
        knowledge = Knowledge(bundle, options.knowledge)
        erased = {"erased": knowledge.erase(options.erase)} if erasing else {}
        print(json.dumps({**erased, **knowledge.listing()}, indent=1))
        return
    columns = [name.strip() for name in options.columns.split(",") if options.columns]
    hints = Hints(columns, pairs(options.rename), pairs(options.units), options.rate)
    rules = Rules(options.smooth, options.min_confidence, options.reject_unfamiliar)
    threads = {"threads": options.threads} if options.threads else {}
    engine = open_engine(bundle.model_path, **threads) if open_engine else None
    common = {"check_scale": not options.any_scale, "engine": engine, "knowledge": options.knowledge, **threads}
    if options.enrol is not None:
        with Enrolment(bundle, **common) as enrolment:
            print(json.dumps(enrol_lines(enrolment, Path(options.file), hints, options.enrol, options.seconds)))
    else:
        with Stream(bundle, stride_s=options.stride, rules=rules, **common) as stream:
            lines.serve(stream, Path(options.file), hints, options.format, options.segments)


def main(arguments: list[str] | None = None, open_engine: Callable[..., Engine] | None = None) -> int:
    """`open_engine` loads the model's file, where the CPU with ONNX Runtime is not what should run it."""
    try:
        _run(_parser().parse_intermixed_args(arguments), open_engine)
    except (StellaError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        return InputError.exit_code
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
