"""Targets, check-ups and deployments for the terminal."""

import shlex
from typing import Any

from stella_cli.reports.terminal import facts, line, table


def show_targets(listing: dict[str, Any]) -> None:
    table(
        "Targets",
        ["Name", "Device", "Schemes, best first"],
        ([target["name"], target["description"], ", ".join(target["schemes"])] for target in listing["targets"]),
    )
    line("\nGive one, or your own TOML file, to --target. `stella targets probe --host ...` writes one.")


def show_probe(target: dict[str, Any]) -> None:
    rates = target["rates"]
    facts(
        f"Wrote {target['file']}",
        {
            "Device": target["description"],
            "Loads": f"{target['engine']}, opset {target['max_opset']}; {', '.join(target['schemes'])}",
            "Measured": f"{rates['fp32_gflops']:g} GFLOP/s, {rates['memory_gb_s']:g} GB/s, "
            f"{rates['node_us']:g} µs a node",
            "Use it with": f"--target {shlex.quote(target['file'])}",
        },
    )


def show_checks(result: dict[str, Any]) -> None:
    line(f"{result['host'] or 'This machine'}, for the target {result['target']}", "bold")
    for check in result["checks"]:
        mark, style = ("ok", "") if check["ok"] else ("needed", "red") if check["needed"] else ("optional", "yellow")
        line(f"  {mark:<8}  {check['name']}: {check['found']}", style)
        if check["fix"]:
            line(f"            {check['fix']}")


def show_deployment(result: dict[str, Any]) -> None:
    rows: dict[str, object] = {"Release": result["release"]}
    rows["Previous"] = result["previous"] and f"{result['previous']} (--rollback returns to it)"
    if golden := result.get("golden"):
        where = "" if result["verified_on_target"] else f", on this machine's CPU and not on {result['target']}"
        rows["Verified"] = f"{golden['cases']} golden inputs with {result['runtime']}{where}"
        rows["Run it"] = f"{result['python']} {shlex.quote(result['folder'] + '/run.py')} - < samples.csv"
    facts(f"Switched {result['folder']}" + (f" on {result['host']}" if result["host"] else ""), rows)
