"""The paper's Table 5 for the user's own model: every scheme's size, latency and accuracy."""

from typing import Any

from stella_cli.compiling.compiler import Compiler, describe
from stella_cli.compiling.schemes import QUANTIZED, Request, default_scheme
from stella_cli.config.target import Target
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import profile_model


def compare_precisions(compiler: Compiler, target: Target, max_drop: float, stride_s: float | None) -> dict[str, Any]:
    """Every scheme that the target loads, under `schemes`; beside them, the keys of the one to use."""
    uses_llm = compiler.run.profile.model.uses_llm
    every: tuple[str, ...] = ("fp32", *QUANTIZED)
    schemes = [s for s in every if s in target.schemes and (uses_llm or not s.endswith("-llm"))]
    usual = default_scheme(target, uses_llm)  # fp32, where the target lists nothing that suits this model
    bundles = {s: compiler.bundle(Request(s, max_drop), target, stride_s) for s in dict.fromkeys([*schemes, usual])}
    rows: dict[str, dict[str, Any]] = {}
    for scheme, bundle in bundles.items():
        timing = profile_model(compiler.workspace, bundle, target, Plan(quick=True, reuse=True))
        costs = {key: timing[key] for key in ("source", "latency_ms", "peak_rss_bytes")}
        rows[scheme] = describe(bundle) | costs | {"id": bundle.folder.name}
    notes = []
    if "fp16" in rows and not target.fast_fp16:
        notes.append("fp16 is only storage here: this processor converts it to fp32 to compute, so do not choose it.")
    usable = [s for s in rows if rows[s]["gate_passed"] and (s != "fp16" or target.fast_fp16)]
    best = min(usable, key=lambda s: rows[s]["latency_ms"]["p50"], default=usual)
    bundles[best].folder.touch()  # the newest bundle is the one that later commands pick
    return rows[best] | {"schemes": list(rows.values()), "notes": notes}
