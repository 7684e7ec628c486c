"""A bundle's knowledge base in the terminal."""

from typing import Any

from stella_cli.reports.terminal import line, table


def show_knowledge(result: dict[str, Any]) -> None:
    for added in result.get("added", ()):
        line(
            f"Enrolled {added['seconds']:g} s of {added['label']}"
            + (", a new activity." if added["new_activity"] else ".")
        )
    if "erased" in result:
        line(f"Erased {result['erased']} enrolment{'s' * (result['erased'] != 1)}.")
    if result["enrolled"]:
        columns = ["label", "seconds", "windows", "added"]
        rows = ([entry[key] for key in columns] for entry in result["enrolled"])
        table(f"Stored in {result['knowledge']}, which only you can read", columns, rows)
    else:
        line("Nothing is enrolled.")
    if result["built_in"]:
        line(
            f"The graph holds {result['built_in']} entries too. `stella personalize RUN --erase` removes them with it."
        )
