"""Targets, check-ups and deployments for the terminal."""

from typing import Any

from stella_cli.reports.terminal import line, table


def show_targets(listing: dict[str, Any]) -> None:
    table(
        "Targets",
        ["Name", "Device", "Schemes, best first"],
        ([target["name"], target["description"], ", ".join(target["schemes"])] for target in listing["targets"]),
    )
    line("\nGive one, or your own TOML file, to --target. `stella targets probe --host ...` writes one.")
