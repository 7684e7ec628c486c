"""Lists of runs, bundles and profiles in the terminal."""

from datetime import datetime
from typing import Any

import tomlkit

from stella_cli.reports.terminal import line, megabytes, table


def show_inventory(result: dict[str, Any]) -> None:
    if not result["runs"] and not result["bundles"]:
        line(f"There is nothing in {result['workspace']} yet. Start with `stella train`.")
    if result["runs"]:
        header = ["id", "profile", "recordings", "model", "window", "validation F1", "created"]
        table("Runs", header, map(_run_cells, result["runs"]))
        if any(map(_is_personal, result["runs"])):
            line("* On a few of the wearer's own windows, so not comparable with the other runs.")
    if result["bundles"]:
        table(
            f"Bundles, in {result['workspace']}/bundles",
            ["id", "run", "scheme", "target", "size", "validation F1", "gate"],
            (
                [
                    *(b["id"], b["run"], b["scheme"], b["target"], megabytes(b["size_bytes"])),
                    f"{b['validation']['macro_f1']:.3f}" if b["validation"] else None,
                    "passed" if b["gate_passed"] else "FAILED",
                ]
                for b in result["bundles"]
            ),
        )


def _is_personal(run: dict[str, Any]) -> bool:
    return run["model"].endswith(", personal")


def _run_cells(run: dict[str, Any]) -> list[str]:
    return [
        *(run["run"], run["profile"], run["recordings"], run["model"], f"{run['window_s']:g} s"),
        f"{run['validation']['macro_f1']:.3f}" + "*" * _is_personal(run),
        f"{datetime.fromisoformat(run['created']).astimezone():%Y-%m-%d %H:%M}",
    ]


def show_profiles(result: dict[str, Any]) -> None:
    rows = ([p["name"], f"{p['window']['length']:g} s", p["description"]] for p in result["profiles"])
    table("Profiles", ["name", "window", "description"], rows)


def show_profile(settings: dict[str, Any]) -> None:
    print(tomlkit.dumps({key: value for key, value in settings.items() if key != "name"}), end="")
