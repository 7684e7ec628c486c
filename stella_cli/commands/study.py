from typing import Annotated

import typer

from stella_cli.commands.knobs import Cluster
from stella_cli.commands.options import DataOption, JsonOption, WorkspaceOption, comma_list, emit, quantity
from stella_cli.commands.workload import DeviceOption, ProfileArgument


def study(
    name: Annotated[str | None, typer.Argument(help="A built-in study or a TOML file. With none, list them.")] = None,
    profile: ProfileArgument = None,
    data: DataOption = None,
    only: Annotated[str | None, typer.Option(metavar="<list>", help="Variants to run, as in default,G2.")] = None,
    seeds: Annotated[str | None, typer.Option(metavar="<list>", help="Seeds, as in 0,1,2.")] = None,
    folds: Annotated[
        str | None, typer.Option(help="A number, each (one per subject) or none. Default: the paper's protocol.")
    ] = None,
    budget: Annotated[float | None, quantity("duration", "Longest time to train each model, as in 2m.")] = None,
    device: DeviceOption = "auto",
    cluster: Cluster = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rerun one of the papers' studies, over folds and seeds.

    An interrupted study goes on from its finished models.

    Example: stella study tokenizers watch --seeds 0 --budget 1m
    """
    from stella_cli.config.profile import load_profile
    from stella_cli.config.strict import shipped
    from stella_cli.config.study import load_study
    from stella_cli.reports.studies import show_studies, show_study

    if name is None:
        emit({"studies": [load_study(each).model_dump() for each in shipped("studies")]}, as_json, show_studies)
        return
    from stella_cli.search.study import Design, run_study
    from stella_cli.workspace import Workspace

    original, workload = load_study(name), load_profile(profile, data).changed({"recipe.budget": budget})
    changed = original.changed({"seeds": comma_list(seeds), "folds": folds and {workload.name: folds.lower()}})
    design = Design(changed, workload, comma_list(only) or ())
    store = Workspace.open(workspace)
    result = run_study(store, design, original, cluster, device)
    if original.plot:
        from stella_cli.reports.study_page import write_study_page

        result |= write_study_page(store, result, original.plot)
    emit(result, as_json, show_study)
