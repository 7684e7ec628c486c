from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import DataOption, JsonOption, WorkspaceOption, comma_list, emit
from stella_cli.commands.workload import RateOption, TestSubjectsOption, WindowOption


def analyze(
    what: Annotated[
        str | None,
        typer.Argument(metavar="profile|run|bundle", help="Default: the newest run, else the profile watch."),
    ] = None,
    data: DataOption = None,
    rate: RateOption = None,
    window: WindowOption = None,
    test_subjects: TestSubjectsOption = None,
    permutations: Annotated[
        int | None, typer.Option(min=100, max=1_000_000, help="Default: 1,000, or more where many pairs need it.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the samples and permutations.")] = 0,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a page with the pictures.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find which classes the sensor cannot tell apart.

    It also gives the F1 if they were merged. It needs no model, but uses one that was trained on the same data. Test
    subjects take no part.

    Example: stella analyze --data recordings.csv --window 2s --html analysis.html
    """
    from stella_cli.artifacts import RUNS
    from stella_cli.config.profile import load_profile
    from stella_cli.data.prepare import with_data_options
    from stella_cli.reports.analysis_report import draw_analysis
    from stella_cli.reports.analysis_text import show_analysis
    from stella_cli.runtime.errors import InputError
    from stella_cli.training import analyses
    from stella_cli.workspace import Workspace

    store, reshaped = Workspace.open(workspace), any((data, rate, window, test_subjects))
    if analyses.names_a_model(store, what) if what else store.entries(RUNS) and not reshaped:
        if reshaped:
            raise InputError(
                "A run or a bundle is analyzed with the windows that it was trained on.",
                "Leave out --data, --rate, --window and --test-subjects, or name a profile instead.",
            )
        result = analyses.analyze_model(store, what, permutations, seed)
    else:
        profile = load_profile(what, data)
        profile = with_data_options(profile, rate=rate, window=window, test_subjects=comma_list(test_subjects))
        result = analyses.analyze_data(store, profile, permutations, seed)
    draw_analysis(store, result, html)
    emit(result | {"html": html}, as_json, show_analysis)
