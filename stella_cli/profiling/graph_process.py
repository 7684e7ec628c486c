"""Describing a user's own ONNX file in a process of its own, since running it may hang or crash."""

import sys
from pathlib import Path
from typing import Any

from stella_cli.profiling.graph import Shape, describe
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.runtime.wire import BOOTSTRAP, Child, Closed, Link, Silent, local_program, serve_once


def describe_apart(path: Path, shapes: dict[str, Shape], timeout_s: float) -> dict[str, Any]:
    with Child([sys.executable, "-c", BOOTSTRAP], timeout_s) as child:
        try:
            child.start(local_program(__name__))
            child.send(path=str(path), shapes=shapes)
            return child.receive(timeout_s)["result"]
        except Silent:
            raise InputError(
                f"{path} was stopped after {timeout_s:g} s, in the one run that counts its FLOPs.",
                "Check that it ends on random input. If it really is that slow, raise --timeout.",
            ) from None
        except Closed:
            code, words = child.stop(), child.last_words().rpartition("\n")[2]
            raise InputError(
                f"{path} crashed the run that counts its FLOPs ({words or f'exit code {code}'}).",
                "Check it with onnx.checker, and that it fits in this machine's memory.",
            ) from None


def _described(link: Link, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return describe(Path(request["path"]), request["shapes"])
    except StellaError:
        raise
    except Exception as error:  # a malformed graph can fail in any way
        raise InputError(f"{request['path']} is not a valid ONNX graph ({error!r}).", "Export it again.") from error


def main() -> None:
    serve_once(_described)
