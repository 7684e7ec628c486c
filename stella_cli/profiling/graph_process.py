"""Describing a user's own ONNX file in a process of its own, since running it may hang or crash."""

import contextlib
import os
import sys
import threading
from pathlib import Path
from typing import Any

from stella_cli.profiling.graph import Shape, describe
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.runtime.wire import BOOTSTRAP, Child, Closed, Link, Silent


def describe_apart(path: Path, shapes: dict[str, Shape], timeout_s: float) -> dict[str, Any]:
    search_path = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    with Child([sys.executable, "-c", BOOTSTRAP], timeout_s) as child:
        try:
            child.start(f"sys.path[:] = {search_path!r}\nfrom {__name__} import serve\nserve()")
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


def serve() -> None:
    link = Link.to_parent()
    request = link.receive(None)

    def leave_with_parent() -> None:
        with contextlib.suppress(Closed):
            link.receive(None)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        link.send(result=describe(Path(request["path"]), request["shapes"]))
    except StellaError as error:
        link.send_error(error)
    except Exception as error:  # a malformed graph can fail in any way
        link.send_error(InputError(f"{request['path']} is not a valid ONNX graph ({error!r}).", "Export it again."))
    os._exit(0)  # an ordinary exit would wait on the thread that reads standard input
