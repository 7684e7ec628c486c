"""Lists of runs, bundles and profiles in the terminal."""

from typing import Any

import tomlkit

from stella_cli.reports.terminal import line, megabytes, table


def show_inventory(result: dict[str, Any]) -> None:
    if not result["runs"] and not result["bundles"]:
        line(f"There is nothing in {result['workspace']} yet. Start with `stella train`.")
    if result["runs"]:
        table(
            "Runs",
            ["id", "profile", "recordings", "model", "window", "validation F1", "created"],
            (
                [
                    r["run"],
                    r["profile"],
                    r["recordings"],
                    r["model"],
                    f"{r['window_s']:g} s",
                    f"{r['validation']['macro_f1']:.3f}",
                    r["created"],
                ]
                for r in result["runs"]
            ),
        )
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


def show_profiles(result: dict[str, Any]) -> None:
    rows = ([p["name"], f"{p['window']['length']:g} s", p["description"]] for p in result["profiles"])
    table("Profiles", ["name", "window", "description"], rows)


def show_profile(settings: dict[str, Any]) -> None:
    print(tomlkit.dumps({key: value for key, value in settings.items() if key != "name"}), end="")
