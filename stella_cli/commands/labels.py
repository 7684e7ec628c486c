"""`stella labels`: from narrations to training labels."""

from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, WorkspaceOption, emit, quantity

labels = typer.Typer(
    help="Turn narrations into training labels.\n\nA model proposes, people review a sample, and the two are merged."
    "\n\nExample: stella labels propose narrations.csv --model Qwen/Qwen3-8B",
    no_args_is_help=True,
    rich_markup_mode=None,
)

ProposalsArgument = Annotated[Path, typer.Argument(help="The file that `stella labels propose` wrote.")]
TaxonomyOption = Annotated[
    Path | None, typer.Option("--taxonomy", help="A TOML file of classes. Default: HiT-HAR's five.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a file that holds someone's work.")]


@labels.command()
def propose(
    narrations: Annotated[
        Path, typer.Argument(help="A CSV with video_uid, timestamp_sec and narration_text, or Ego4D's narration.json.")
    ],
    model: Annotated[
        str, typer.Option(help="A Hugging Face name or folder; with --endpoint, that server's name for it.")
    ],
    endpoint: Annotated[
        str | None, typer.Option(metavar="<url>", help="An OpenAI-compatible server, as in http://localhost:8000/v1.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="<name>", help="The variable that holds its key. Default: STELLA_API_KEY.")
    ] = None,
    parallel: Annotated[int, typer.Option(min=1, max=256, help="Requests to the endpoint at a time.")] = 4,
    taxonomy: TaxonomyOption = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The proposals to write.")] = Path("proposals.csv"),
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have a language model propose a class for each narration.

    Run it again to resume.

    Example: stella labels propose narrations.csv --model qwen3:8b --endpoint http://localhost:11434/v1
    """
    from stella_cli.analysis.labels import propose
    from stella_cli.analysis.labels.endpoint import Endpoint
    from stella_cli.analysis.labels.local_model import LocalModel
    from stella_cli.analysis.labels.taxonomy import load_taxonomy
    from stella_cli.reports.labels import show_proposals
    from stella_cli.workspace import Workspace

    classes = load_taxonomy(taxonomy)

    def labeller() -> propose.Labeller:
        if endpoint is None:
            return LocalModel(model, classes)
        return Endpoint(endpoint, model, classes, api_key_env, parallel)

    result = propose.propose(Workspace.open(workspace), narrations, out, classes, labeller, overwrite)
    emit(result | {"taxonomy": taxonomy}, as_json, show_proposals)


@labels.command()
def sample(
    proposals: ProposalsArgument = Path("proposals.csv"),
    size: Annotated[int, typer.Option(min=1, help="Rows to review.")] = 500,
    reviewed: Annotated[
        list[Path] | None,
        typer.Option(metavar="<sheet>", help="Leave out what this sheet has judged. Repeatable."),
    ] = None,
    semicolons: Annotated[bool, typer.Option("--semicolons", help="For spreadsheets that use decimal commas.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the draw.")] = 0,
    taxonomy: TaxonomyOption = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The sheet to write.")] = Path("review.csv"),
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a sheet for people to review.

    It has no duplicates, and more of the rare classes.

    Example: stella labels sample proposals.csv --size 300 --out review.csv
    """
    from stella_cli.analysis.labels.review import sample
    from stella_cli.analysis.labels.taxonomy import load_taxonomy
    from stella_cli.reports.labels import show_sample
    from stella_cli.workspace import Workspace

    store, classes, separator = Workspace.open(workspace), load_taxonomy(taxonomy), ";" if semicolons else ","
    result = sample(store, proposals, out, classes, size, reviewed or (), seed, separator, overwrite)
    emit(result | {"taxonomy": taxonomy}, as_json, show_sample)


@labels.command()
def merge(
    proposals: ProposalsArgument,
    sheets: Annotated[list[Path] | None, typer.Argument(help="Reviewed sheets, from any number of people.")] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder that holds the recordings.")] = Path(),
    similarity: Annotated[
        float, typer.Option(min=0.5, max=1, help="How alike a near-duplicate is; 1 takes the same wording only.")
    ] = 0.8,
    unreviewed: Annotated[
        float | None,
        quantity("fraction", "Keep the model's other labels at this weight."),
    ] = None,
    taxonomy: TaxonomyOption = None,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge verdicts into weighted labels, and report their quality.

    Example: stella labels merge proposals.csv review.csv --out recordings
    """
    from stella_cli.analysis.labels.merge import merge
    from stella_cli.analysis.labels.taxonomy import load_taxonomy
    from stella_cli.reports.labels import show_merge
    from stella_cli.workspace import Workspace

    store, classes = Workspace.open(workspace), load_taxonomy(taxonomy)
    emit(
        merge(store, proposals, sheets or (), out, classes, similarity, unreviewed or 0, overwrite), as_json, show_merge
    )


@labels.command("taxonomy")
def print_taxonomy(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Print the built-in classes, as a start for your own.

    Example: stella labels taxonomy > mine.toml
    """
    from stella_cli.analysis.labels.taxonomy import BUILT_IN, load_taxonomy

    emit(load_taxonomy().model_dump(), as_json, lambda _: print(BUILT_IN.read_text(encoding="utf-8"), end=""))
