"""Options of the commands that try many operating points. Each knob takes a list, as in 1,4,16."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stella_cli.commands.options import comma_list, parse_quantity, quantity

if TYPE_CHECKING:
    from stella_cli.config.profile import Profile

_PARSERS: dict[str, Callable[[str], Any]] = {
    **{"window": partial(parse_quantity, "duration"), "rate": partial(parse_quantity, "rate")},
    **dict.fromkeys(("channels", "backbone"), str),
    **dict.fromkeys(("tokens", "threads", "llm_depth"), lambda text: _count(text)),
}


def _option(help_text: str) -> Any:
    return typer.Option(metavar="<list>", help=help_text)


Tokens = Annotated[str | None, _option("Sensor tokens, as in 1,4,16.")]
Windows = Annotated[str | None, _option("Window lengths, as in 1s,2s.")]
Rates = Annotated[str | None, _option("Sampling rates, as in 50Hz,25Hz.")]
Holds = Annotated[str | None, _option("What a window keeps as the rate changes: duration (default), samples or both.")]
Channels = Annotated[str | None, _option("Channel subsets, as in all,acc,acc+gyro_z.")]
Towers = Annotated[str | None, _option("Tower sizes: small, base, large.")]
Backbones = Annotated[str | None, _option("Frozen LLMs: Hugging Face names or folders.")]
Depths = Annotated[str | None, _option("How many of the LLM's blocks to keep, as in 2,6,12.")]
Layouts = Annotated[str | None, _option("Layouts: prefix, paper.")]
Schemes = Annotated[str | None, _option("Schemes: fp32, fp16, int8, int4, int8-llm, int4-llm.")]
Providers = Annotated[str | None, _option("ONNX Runtime's execution providers, as in cpu,cuda.")]
Threads = Annotated[str | None, _option("CPU threads, as in 1,2,4.")]
DataRate = Annotated[float | None, quantity("rate", "The rate of files with no clock.")]
Retime = Annotated[bool, typer.Option("--retime", help="Time finished points afresh, as after a noisy run.")]
Cluster = Annotated[str | None, typer.Option(metavar="<address>", help="Train on this Ray cluster, as in HEAD:6379.")]


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 4 and int(text)):
        raise typer.BadParameter(f"{text[:40]!r} is not a whole number from 1 to 999")
    return int(text)


def parsed(**lists: str | None) -> dict[str, list[Any]]:
    knobs = {}
    for name, text in lists.items():
        items = comma_list("duration,samples" if name == "hold" and (text or "").lower() == "both" else text)
        try:
            if items == []:
                raise typer.BadParameter("the list is empty")
            knobs[name] = [_PARSERS.get(name, str.lower)(item) for item in items or []]
        except typer.BadParameter as error:
            raise typer.BadParameter(error.message, param_hint=f"--{name.replace('_', '-')}") from error
    return knobs


def workload(
    profile: str | None,
    data: Path | None,
    knobs: dict[str, list[Any]],
    data_rate: float | None,
    stride: float | None,
    test_subjects: str | None,
    seed: int | None,
) -> "Profile":
    """The profile that the knobs turn about. One --rate means what it does to `stella train`."""
    from stella_cli.config.profile import load_profile
    from stella_cli.data.prepare import with_data_options

    rates, windows = knobs["rate"], knobs["window"]
    held = "samples" in knobs["hold"]  # then the profile's own rate says how many samples that is
    return with_data_options(
        load_profile(profile, data),
        rate=rates[0] if len(rates) == 1 and not held else None,
        window=min(windows, default=None),
        stride=stride,
        test_subjects=comma_list(test_subjects),
        data_rate=data_rate,
    ).changed({"recipe.seed": seed})
