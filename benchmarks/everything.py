"""Time and peak memory of every command and of the Python API, on generated inputs of several shapes.

    python -m benchmarks.everything [--cases usual,data] [--steps train,runs] [--keep FOLDER] [--write]

cases.py lists both. Each figure is one fresh process, from start to exit. The models are tiny and train for 100 steps,
so what shows is the work around a model; speed.py times real ones.
"""

import argparse
import compileall
import functools
import http.server
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.cases import CASES, STEPS

READING_S = 1.0
ROOT = Path(__file__).parents[1]
_DOC = ROOT / "docs/scale.md"
_REVIEWED_SHARE = 27 / 355  # HiT-HAR's


class Failed(Exception):
    """A step ended with an error."""


class Bench:
    def __init__(self, root: Path, server: str) -> None:
        self.root, self.server = root, server

    def folder(self, case: str) -> Path:
        folder = self.root / case
        if not folder.exists():
            if CASES[case].runs:
                self.require("usual", "profile")  # so that there is a run, a bundle and a measurement to copy
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run([sys.executable, "-m", "benchmarks.generated", case, folder], cwd=ROOT, check=True)
        return folder

    def require(self, case: str, name: str) -> None:
        if not (self.folder(case) / f"{name}.out").exists():
            self.run(case, name)

    def run(self, case: str, name: str) -> dict[str, float]:
        folder = self.folder(case)
        for need in STEPS[name].needs:
            self.require(case, need)
        output, errors = folder / "output", folder / f"{name}.err"
        with output.open("wb") as out, errors.open("wb") as err:
            command, began = self._command(case, name), time.perf_counter()
            environment = os.environ | {"STELLA_WORKSPACE": "workspace", "no_proxy": "127.0.0.1"}
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=err)
            _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if os.waitstatus_to_exitcode(status) not in (0, 3):  # so little training may miss an accuracy gate
            raise Failed(f"{name} failed on the case {case}:\n{errors.read_text()}")
        output.rename(folder / f"{name}.out")
        if name == "labels-sample":  # the reviewer agrees with every row
            sheet = folder / "review.csv"
            sheet.write_bytes(sheet.read_bytes().replace(b",,,,,", b",gold,,,,"))
        return {"wall_s": seconds, "processor_s": used.ru_utime + used.ru_stime, "peak_mb": used.ru_maxrss * 1024 / 1e6}

    def _command(self, case: str, name: str) -> list[str]:
        facts = {**vars(CASES[case]), "recordings": CASES[case].recordings, "server": f"{self.server}/{case}"}
        facts["reviewed"] = round(_REVIEWED_SHARE * CASES[case].narrations)
        for key, maker in (("run", "train"), ("bundle", "quantize")):
            if (made := self.folder(case) / f"{maker}.out").exists():
                facts[key] = Path(json.loads(made.read_bytes())[key]).name
        if STEPS[name].line.startswith("python"):
            facts["bundle"] = f"workspace/bundles/{facts.get('bundle')}"
            return [sys.executable, *shlex.split(STEPS[name].line.format(**facts))[1:]]
        as_json = ["--json"] if name in ("train", "quantize") else []
        return [sys.executable, "-m", "stella_cli", *shlex.split(STEPS[name].line.format(**facts)), *as_json]


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        """The table is all that is printed."""


def _cell(bench: Bench, case: str, name: str, clock: str) -> str:
    try:
        figures = bench.run(case, name)
    except Failed as failure:  # the rest of a long pass is still worth having
        print(failure, file=sys.stderr)
        return "failed"
    seconds, peak_mb = figures[clock], figures["peak_mb"]
    bold = "**" * (STEPS[name].reads and seconds > READING_S)
    return f"{bold}{seconds:.{2 if seconds < 2 else 1}f}{bold} / {peak_mb:.0f}"


def table(rows: dict[str, dict[str, str]], cases: list[str]) -> str:
    lines = ["| | " + " | ".join(cases) + " |", "|---" + "|---:" * len(cases) + "|"]
    for name in filter(rows.get, STEPS):
        lines.append(f"| {name} | " + " | ".join(rows[name].get(case, "") for case in cases) + " |")
    return "\n".join(lines) + "\n"


def write_into(page: Path, measured: str) -> None:
    text = page.read_text(encoding="utf-8")
    page.write_text(re.sub(r"^\| \| .*\n(\|.*\n)+", measured, text, count=1, flags=re.MULTILINE), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, known in (("--cases", CASES), ("--steps", STEPS)):
        parser.add_argument(option, type=lambda text: text.split(","), default=list(known), help=", ".join(known))
    parser.add_argument("--keep", type=Path, help="keep inputs and workspaces here; what is done stays done")
    parser.add_argument("--processor-time", action="store_true", help="in place of wall time, for a busy machine")
    parser.add_argument("--write", action="store_true", help=f"put the table into {_DOC.relative_to(ROOT)} too")
    options = parser.parse_args()
    if unknown := {*options.cases} - {*CASES} | {*options.steps} - {*STEPS}:
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    compileall.compile_dir(ROOT / "stella_cli", quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Files, directory=root)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            bench = Bench(root, f"http://127.0.0.1:{server.server_port}")
            clock, cases = "processor_s" if options.processor_time else "wall_s", [*filter(options.cases.count, CASES)]
            rows: dict[str, dict[str, str]] = {}
            for case, name in itertools.product(cases, filter(options.steps.count, STEPS)):
                if case in STEPS[name].cases:
                    rows.setdefault(name, {})[case] = cell = _cell(bench, case, name, clock)
                    print(case, name, cell, file=sys.stderr)
    print(measured := table(rows, cases), end="")
    if options.write:
        write_into(_DOC, measured)
    sys.exit("failed" in measured)


if __name__ == "__main__":
    main()
