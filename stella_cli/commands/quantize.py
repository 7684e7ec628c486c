from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, StrideOption, TargetOption, WorkspaceOption, emit, quantity, refuse
from stella_cli.commands.workload import RunArgument


def quantize(
    run: RunArgument = None,
    scheme: Annotated[
        str | None,
        typer.Option(
            help="fp16, int8, int4, int8-llm or int4-llm; all compares them; auto mixes precisions by layer. "
            "Default: the target's first choice."
        ),
    ] = None,
    target: TargetOption = "local",
    max_drop: Annotated[float, quantity("fraction", "Validation F1 that may be lost, as in 0.01 or 1%.")] = 0.01,
    max_size: Annotated[float | None, quantity("size", "Largest bundle, as in 64MB.")] = None,
    stride: StrideOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a smaller, faster bundle that keeps its accuracy.

    A bundle that loses more F1 than --max-drop is repaired; if that fails, the exit code is 3.

    Example: stella quantize --scheme int4-llm
    """
    from stella_cli.compiling.compiler import Compiler, describe, require_gate
    from stella_cli.compiling.schemes import Request, default_scheme
    from stella_cli.config.target import load_target
    from stella_cli.reports.bundles import show_bundle, show_schemes
    from stella_cli.training.runs import find_run
    from stella_cli.workspace import Workspace

    if scheme and scheme.lower() == "all":
        refuse("all compares every scheme, whatever its size; use --scheme auto to fit one", max_size=max_size)
    store, device = Workspace.open(workspace), load_target(target)
    compiler = Compiler(store, find_run(store, run))
    scheme = (scheme or default_scheme(device, compiler.run.profile.model.uses_llm)).lower()
    if scheme == "all":
        from stella_cli.search.precisions import compare_precisions

        emit(compare_precisions(compiler, device, max_drop, stride), as_json, show_schemes)
        return
    bundle = compiler.bundle(Request(scheme, max_drop, max_size), device, stride)
    emit(describe(bundle), as_json, show_bundle)
    require_gate(bundle)
