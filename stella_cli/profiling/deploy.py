"""Puts a bundle and the streaming runner on a device or in a folder, checks them there, and switches over."""

import hashlib
from pathlib import Path
from typing import Any

from stella_cli.config.target import Target, load_target
from stella_cli.profiling.connection import RUNTIME_PACKAGE, connect, runtime_sources
from stella_cli.profiling.measure import check_placement
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.progress import log, task
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.knowledge import Knowledge
from stella_cli.workspace import key_of

DEVICE_FOLDER = "~/stella"
_PROFILING_ONLY = ("agent", "worker", "wire", "timing", "telemetry", "trace")
_LAUNCHER = '''"""Recognises activities in CSV rows: python3 run.py FILE, or - for standard input."""

import functools
import sys
from pathlib import Path

from {package} import engines, runner

ENGINE = {engine!r}

bundle = str(Path(__file__).resolve().parent)
sys.exit(runner.main([bundle, *sys.argv[1:]], functools.partial(engines.open_engine, **ENGINE)))
'''


def deploy(model: ModelFile, target: Target, plan: Plan, folder: str | None) -> dict[str, Any]:
    home = destination(plan, folder)
    if model.bundle and model.bundle.manifest.model.get("random_weights"):
        raise InputError("This bundle has random weights, for timing only.", "Deploy one from `stella quantize`.")
    model.check_loads_on(target)
    engine = plan.loading(model, target)["engine"]
    scripts = {
        f"{RUNTIME_PACKAGE}/{name}.py": text for name, text in runtime_sources().items() if name not in _PROFILING_ONLY
    }
    scripts["run.py"] = _LAUNCHER.format(package=RUNTIME_PACKAGE, engine=engine)
    hashes = model.hashes | {name: hashlib.sha256(text.encode()).hexdigest() for name, text in scripts.items()}
    # A folder meant for another device can only be checked on this machine's CPU.
    on_target = plan.host is not None or target.is_local
    checker = target if on_target else load_target()

    def approve(message: dict[str, Any]) -> None:
        if not message["verified"]["golden"]["cases"]:
            raise InputError("This bundle has no golden outputs to verify.", "Build it again with `stella quantize`.")
        check_placement(message["verified"], checker, plan)

    with connect(target, plan) as agent:
        job = plan.loading(model, checker) | {"folder": agent.place(model), "trace": not checker.on_cpu}
        with task("Verifying the golden outputs"):
            files = {"key": key_of(hashes), "hashes": hashes, "scripts": scripts}
            private = bool(model.bundle and model.bundle.manifest.is_personal)
            done = agent.ask("install", approve, home=home, job=job, private=private, **files)
    if model.bundle and Knowledge(model.bundle).listing()["enrolled"]:
        log.info("What is enrolled here stays here. Enrol there with `run.py --enrol LABEL`.")
    return {
        "bundle": str(model.path.parent),
        **model.origin,
        "target": target.name,
        "host": plan.host and str(plan.host),
        "verified_on_target": on_target,
        "python": plan.python or target.python,
        **{key: done[key] for key in ("folder", "release", "previous", "golden", "runtime")},
    }


def roll_back(target: Target, plan: Plan, folder: str | None) -> dict[str, Any]:
    home = destination(plan, folder)
    with connect(target, plan) as agent:
        return {"host": plan.host and str(plan.host), **agent.ask("roll_back", home=home)}


def destination(plan: Plan, folder: str | None) -> str:
    if plan.host is None:
        if not folder:
            raise InputError("There is nowhere to deploy to.", "Give --host ssh://user@device, or a --folder here.")
        if (path := Path(folder).expanduser().absolute()).is_file():
            raise InputError(f"{path} is a file.", "Give --folder a folder, which is made if need be.")
        return str(path)
    if plan.host.transport == "adb":
        raise InputError(
            "An Android app cannot load a model that adb puts there, and Android has no Python for the runner.",
            "Add model.onnx and manifest.json from the bundle to your app's assets.",
        )
    return folder or DEVICE_FOLDER
