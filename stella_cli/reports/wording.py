"""The sentences and tables of a sweep or a recommendation, shared by the terminal, the page and Markdown."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stella_cli.reports.profiling import latency, milliseconds, percent
from stella_cli.reports.terminal import megabytes
from stella_cli.search.titles import knob_text

Document = dict[str, Any]
Table = tuple[list[str], list[list[str]]]

_HEADINGS = {"hold": "Holds", "llm_depth": "LLM depth"}
_IN_MODEL_TITLE = ("model", "layout", "tokens")


def heading(knob: str) -> str:
    return _HEADINGS.get(knob, knob.capitalize())


def f1_text(validation: Document) -> str:
    low, high = validation["interval"]
    return f"{validation['macro_f1']:.3f} ({low:.3f} to {high:.3f})"


def answer_facts(answer: Document) -> dict[str, object]:
    knobs, test, paced = answer["knobs"], answer["test"], answer.get("paced")
    mark = f" ({answer['source']})"
    timing = latency(answer) + (" back to back" if answer["source"] == "measured" else "")
    if paced:
        timing += f", {milliseconds(paced['latency_ms']['p50'])} at the stride (measured)"
    elif answer["source"] == "measured":
        timing += " (measured; stella profile also times it at the stride)"
    f1, own_f1 = (f"{scores['macro_f1']:.3f}" for scores in (answer["validation"], answer["validation"]["own_windows"]))
    aside = f"; {own_f1} on its own windows, as `stella runs` shows and the test is scored" * (own_f1 != f1)
    return {
        "Input": f"{knob_text('window', knobs['window'])} at {knob_text('rate', knobs['rate'])}, "
        f"{knob_text('channels', knobs['channels'])}; a prediction every {answer['stride_s']:g} s",
        "Validation": f"macro F1 {f1_text(answer['validation'])}, with its 95% interval (measured){aside}",
        "Test": f"macro F1 {test['macro_f1']:.3f}, accuracy {test['accuracy']:.3f} (measured once, after the choice)",
        "Held out": answer["held_out"],
        "Latency": timing,
        "Memory": f"{megabytes(answer['peak_rss_bytes'])} of RAM{mark}, {megabytes(answer['size_bytes'])} on disk",
        "Power": answer["power_w"] and f"{answer['power_w']:.2f} W on average ({answer['power']['source']})",
        "Headroom": "; ".join(check["text"] for check in answer["headroom"]),
        "Bundle": answer["bundle"],
        "Deploy": answer["deploy"] or "add the bundle's model.onnx and manifest.json to your app's assets",
    }


def llm_verdict(answer: Document) -> str | None:
    if not (plain := answer.get("without_llm")):
        return None
    own = next(row for row in answer["candidates"] if row["id"] == answer["id"])
    speed = own["latency_ms"]["p50"] / plain["latency_ms"]["p50"]
    figures = (
        f"{plain['title']} scores {plain['validation']['macro_f1']:.3f} in {latency(plain)} and "
        f"{megabytes(plain['size_bytes'])}" + (f", {speed:.0f} times as fast" if speed >= 2 else "")
    )
    low, high = (100 * end for end in plain["lead_interval"])
    if plain["as_accurate"]:
        how = "more" if high < 0 else "as"
        return f"A model without an LLM is {how} accurate here: {figures}. With --model any it can win."
    doubt = ", which may be noise" if low <= 0 else ""
    return f"The LLM adds {100 * plain['lead']:.1f} points of F1 ({low:+.1f} to {high:+.1f}{doubt}): {figures}."


def notes(document: Document) -> list[str]:
    rows, found = document["candidates"], []
    if {"window", "rate"} & set(document["varied"]):
        found.append(
            "Every point is scored on the same moments of validation time; one with no window counts as wrong."
        )
    if any(row["hurried"] for row in rows):
        found.append("The budget cut some training short; a larger --budget may score higher.")
    if (noisy := sum(row["noisy"] for row in rows)) > len(rows) / 2:
        found.append(f"{noisy} of {len(rows)} timings were noisy. Close other programs and run again with --retime.")
    if document.get("optimize") == "energy" and any(row["power_w"] is None for row in rows):
        found.append("This target's power is not known, so processor time stands in for energy.")
    return found


def ranked(document: Document) -> list[Document]:
    """A sweep keeps the order that was asked for; a recommendation leads with its choice."""
    if document["kind"] == "sweep":
        return document["candidates"]
    return sorted(
        document["candidates"],
        key=lambda row: (row["id"] != document.get("id"), -row["validation"]["macro_f1"], row["latency_ms"]["p50"]),
    )


def candidate_table(document: Document, *, brief: bool = False) -> Table:
    """A `brief` one fits a terminal beside its reasons."""
    rows, sweep = ranked(document), document["kind"] == "sweep"
    differing = [name for name in document["varied"] if len({row["knobs"][name] for row in rows}) > 1]
    shown = [name for name in differing if name not in (*_IN_MODEL_TITLE, "scheme")]
    columns: dict[str, Callable[[Document], str]] = {
        "Model": lambda row: row["model_title"],
        **{heading(name): partial(_knob_cell, name) for name in shown},
        "Scheme": lambda row: row["scheme"],
    }
    if sweep:
        columns |= {"Samples": lambda row: str(row["samples"])} if {"window", "rate"} & set(shown) else {}
        columns["Accuracy"] = lambda row: f"{row['validation']['accuracy']:.3f}"
    columns["F1"] = lambda row: f"{row['validation']['macro_f1']:.3f}"
    if not brief:
        columns["95% interval"] = lambda row: "{:.3f} to {:.3f}".format(*row["validation"]["interval"])
    if any(row["validation"]["covered"] < 1 for row in rows):
        columns["Time covered"] = lambda row: f"{row['validation']['covered']:.1%}"
    columns["p50"] = lambda row: milliseconds(row["latency_ms"]["p50"])
    if rows[0]["source"] == "estimated":
        columns["Up to"] = lambda row: milliseconds(row["latency_ms"]["high"])
    if not brief:
        columns["RAM"] = lambda row: megabytes(row["peak_rss_bytes"])
    columns["Size"] = lambda row: megabytes(row["size_bytes"])
    if not brief and any(row["power_w"] for row in rows):
        columns["Power"] = lambda row: f"{row['power_w']:.3f} W" if row["power_w"] else ""
    if sweep:
        columns |= {"Duty": lambda row: percent(row["duty_cycle"]), "Run": lambda row: row["run"]}
    if any(row["reason"] for row in rows):
        columns["Note" if sweep else "Why it lost"] = lambda row: row["reason"] or ""
    return list(columns), [[cell(row) for cell in columns.values()] for row in rows]


def skipped_table(document: Document) -> Table:
    rows = [[row["title"], ", ".join(row["schemes"]), row["reason"]] for row in document["skipped"]]
    return ["Model", "Schemes", "Why"], rows


def caption(document: Document) -> str:
    rows = document["candidates"]
    source = rows[0]["source"] if rows else "unknown"
    return (
        f"{len(rows)} of {document['points']} points on {document['profile']}: "
        f"F1 measured on validation data, costs {source} for {document['target']}"
    )


def _knob_cell(name: str, row: Document) -> str:
    value = row["knobs"][name]
    plain = name in ("threads", "channels", "tower", "hold", "llm_depth")
    return str(value) if plain and value is not None else knob_text(name, value)
