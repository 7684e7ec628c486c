"""How far estimates are from measurements that they were not fitted on.

    python benchmarks/estimator_error.py

Builds real STELLA graphs with random weights in the workspace, and times each on this machine. Both are reused.
"""

import tempfile
from pathlib import Path

import numpy as np

from stella_cli.compiling.untrained import Untrained
from stella_cli.config.profile import load_profile
from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.profiling.estimator import Estimator, Point, published_point
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.probe import probe
from stella_cli.profiling.profile import profile_model
from stella_cli.workspace import Workspace

MODELS = {
    "prefix, 1 token": ("usc-had-5s", {}),
    "prefix, 4 tokens": ("watch", {"model.tokens": 4}),
    "prefix, 16 tokens": ("usc-had", {"model.tokens": 16}),
    "prefix, 8 tokens, 6 blocks": ("usc-had-5s", {"model.tokens": 8, "model.llm_depth": 6}),
    "paper, 16 tokens": ("usc-had-5s", {"model.layout": "paper"}),
    "paper, 4 tokens": ("watch", {"model.layout": "paper", "model.tokens": 4}),
    "linear head": ("usc-had-5s", {"model.family": "linear"}),
    "linear head, wide tower": ("watch", {"model.family": "linear", "model.tower.widths": (128, 256, 512)}),
}
# Added once the formula was final, as a check on having shaped it around the models above.
UNSEEN = {
    "prefix, 2 tokens": ("usc-had", {"model.tokens": 2}),
    "prefix, 32 tokens, 3 blocks": ("watch", {"model.tokens": 32, "model.llm_depth": 3}),
    "paper, 8 tokens, 4 blocks": ("usc-had", {"model.layout": "paper", "model.tokens": 8, "model.llm_depth": 4}),
    "linear head, deep tower": ("usc-had", {"model.family": "linear", "model.tower.depths": (2, 4, 2)}),
}
LOCAL = load_target()


def files_of(workspace: Workspace, name: str) -> dict[str, ModelFile]:
    profile, changes = (MODELS | UNSEEN)[name]
    untrained = Untrained(workspace, load_profile(profile).changed(changes))
    schemes = ("fp32", "int8-llm", "int4-llm") if untrained.profile.model.uses_llm else ("fp32", "int8", "int4")
    return {scheme: ModelFile.open(workspace, untrained.bundle(scheme, LOCAL)) for scheme in schemes}


def errors(cases: list[tuple[Estimator, Point]]) -> str:
    estimates = [(estimator.latency_ms(point), point.latency_ms) for estimator, point in cases]
    error = np.array([abs(estimate["p50"] / seen - 1) for estimate, seen in estimates])
    held = np.mean([estimate["low"] <= seen <= estimate["high"] for estimate, seen in estimates])
    return (
        f"{np.mean(error <= 0.3):.0%} of {len(cases)} within 30%; median error {np.median(error):.0%}, "
        f"worst {error.max():.0%}; the range held {held:.0%}"
    )


def main() -> None:
    workspace = Workspace.open()
    points: dict[str, list[Point]] = {}
    for name in MODELS | UNSEEN:
        for scheme, model in files_of(workspace, name).items():
            for threads in (1, 2):
                result = profile_model(workspace, model, LOCAL, Plan(threads=threads, quick=True, reuse=True))
                points.setdefault(name, []).append(Point(model.graph["work"], threads, result["latency_ms"]["p50"]))
            print(f"{name:28}{scheme:10}", *(f"{point.latency_ms:8.2f} ms" for point in points[name][-2:]))

    def others(name: str) -> list[Point]:
        return [point for other, its in points.items() if other != name for point in its]

    left_out = [(Estimator(LOCAL, others(name)), point) for name in points for point in points[name]]
    print("\nEach model left out, with all of its schemes (target: 90% within 30%):\n ", errors(left_out))
    first = Estimator(LOCAL, [point for name in MODELS for point in points[name]])
    print("The later models, fitted on the first:\n ", errors([(first, p) for name in UNSEEN for p in points[name]]))
    fitted = {name: Estimator(LOCAL, its) for name, its in points.items() if not name.startswith("linear")}
    print("Fitted on one LLM model only:\n ", errors([(fitted[name], p) for name in fitted for p in others(name)]))
    with tempfile.TemporaryDirectory() as folder:
        probed = probe(Plan(), Path(folder) / "probed.toml")
    for title, target in (("From a probed target alone", probed), ("With no knowledge of this machine", LOCAL)):
        print(f"{title}:\n ", errors([(Estimator(target, []), point) for point in others("")]))
    cases = []
    for target in map(load_target, shipped("targets")):
        rows = list(map(published_point, target.published))
        cases += [(Estimator(target, [other for other in rows if other is not row]), row) for row in rows]
    print("Each published timing left out:\n ", errors(cases))


if __name__ == "__main__":
    main()
