"""A study's table in the terminal."""

from typing import Any

from stella_cli.reports.terminal import line, table


def show_studies(result: dict[str, Any]) -> None:
    table("Studies", ["name", "description"], ([study["name"], study["description"]] for study in result["studies"]))


def show_study(result: dict[str, Any]) -> None:
    variants = result["variants"]
    header = ["", "variant", "trainable", "validation", "vs first", "test", "vs first"]
    extras = [key for key in ("offline", "scenario", "published") if any(row.get(key) for row in variants)]
    table(
        f"Study {result['study']} on {result['profile']}: macro F1 in points, measured",
        header + extras,
        (_cells(row, extras) for row in variants),
    )
    line(
        f"Mean ± standard deviation over {result['folds']} fold(s) and {len(result['seeds'])} seed(s), of "
        f"the {'quantized file' if result['quantized'] else 'trained model'}, in {result['budget_s']:g} s a model. "
        "Differences are paired, ± their 95% interval. Choose by validation; test only reports."
    )
    if "page" in result:
        line(f"Plot: {result['page']}")
    if "published" in extras:
        line(f"Published: {result['source']}.")
    if hurried := [row["variant"] for row in variants if any(run.get("hurried") for run in row.get("runs", ()))]:
        line(f"The budget shortened the training of: {', '.join(hurried)}.")
    for row in variants:
        if "error" in row:
            line(f"{row['variant']} did not run: {row['error']}")


def _cells(row: dict[str, Any], extras: list[str]) -> list[object]:
    if "error" in row:
        return [row["variant"], row["title"], None, "did not run"]
    parameters = row["runs"][0].get("parameters")
    cells = [row["variant"], row["title"], parameters and f"{parameters / 1e6:.2f}M"]
    for scores in (row["validation"], row["test"]):
        cells += [
            _points(scores["macro_f1"], scores["sd"]),
            _points(scores.get("difference"), scores.get("margin"), "+"),
        ]
    for extra in (row.get(key) for key in extras):
        cells.append(_points(extra["macro_f1"], extra["sd"]) if isinstance(extra, dict) else _points(extra, None))
    return cells


def _points(value: float | None, spread: float | None, sign: str = "") -> str | None:
    if value is None:
        return None
    return f"{100 * value:{sign}.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
