"""What `stella data` prints and draws."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stella_cli.progress import printable
from stella_cli.reports.terminal import duration, facts, line, table
from stella_cli.runtime.channels import listed, meaning
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import replacing

if TYPE_CHECKING:
    from stella_cli.data.collection import Collection

_PLOTTED_LABELS = 12
_PLOTTED_SENSORS = 3
_PLOTTED_SECONDS = 8


def show_summary(summary: dict[str, Any]) -> None:
    low, high = summary["rate_range_hz"]
    units = zip(summary["channels"], summary["units"], strict=True)
    channels = listed([f"{name} ({unit})" if unit else name for name, unit in units], 64)
    facts(
        f"{summary['path']} ({summary['format']})",
        {
            "recordings": f"{summary['recordings']:,}, {duration(summary['duration_s'])} in all",
            "samples": f"{summary['samples']:,} rows read",
            "rate": f"{summary['rate_hz']:g} Hz" + (f" ({low:g} to {high:g})" if high > 1.02 * low else ""),
            "channels": channels
            + ("; accelerometer unit judged from gravity" if summary["units_from_gravity"] else ""),
            "not used": listed(summary["ignored_columns"], 20) or None,
            "gaps": f"{summary['gaps']:,}",
            "repeated times": summary["repeated_times"] or None,
            "incomplete rows": summary["incomplete_rows"] or None,
            "duplicates": listed([" = ".join(pair) for pair in summary["duplicates"]], 3) or None,
            "subjects": listed(summary["subjects"], 40) or "not named",
            "labels": len(summary["labels"]) or "none",
            "marked split": ", ".join(f"{count:,} {part}" for part, count in summary["marked"].items()) or None,
            "only in test": listed(summary["labels_only_in_test"]) or None,
            "plot": summary["plot"],
            "profile": summary["profile"],
        },
    )
    if summary["labels"]:
        seconds = [*summary["label_seconds"].items(), ("(unlabelled)", summary["unlabelled_s"])]
        rows = [(label, duration(time), f"{time / summary['duration_s']:.1%}") for label, time in seconds if time]
        table("Class balance", ("label", "time", "share"), rows)
    line(f"\nNext: {_next_step(summary)}")


def _next_step(summary: dict[str, Any]) -> str:
    path = Path(summary["profile"] or summary["path"])
    typed, is_profile = shlex.quote(str(path)), path.suffix.lower() == ".toml" or not path.exists()
    if not summary["labels"]:
        return "to train, add a `label` column or a folder for each activity. `stella predict` needs no labels."
    if is_profile:
        return f"stella recommend {typed} --stride 1s"
    if summary.get("settings"):
        return "add --write-profile mine.toml, which keeps these settings for training."
    return f"stella recommend --data {typed} --stride 1s"


def show_download(download: dict[str, Any]) -> None:
    facts(
        download["title"],
        {
            "saved as": download["path"],
            "checksum": "verified"
            if download["checksum_verified"]
            else "none is known; the archive has the right files",
            "licence": download["licence"],
            "cite": download["citation"],
            "next": " or ".join(f"stella train {profile}" for profile in download["profiles"]),
        },
    )


def plot(collection: "Collection", summary: dict[str, Any], path: Path) -> None:
    """A few seconds from the middle of a long bout of each label, with a column for each sensor."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"A plot cannot be saved as {path.name}.", "End its name with .png, .svg or .pdf.")
    sensors: dict[object, list[int]] = {}
    for column, name in enumerate(collection.channels):
        sensors.setdefault(meaning(name)[:2] if meaning(name).axis else "", []).append(column)
    groups = [columns[:6] for columns in sensors.values()][:_PLOTTED_SENSORS]
    labels = list(enumerate(collection.labels))[:_PLOTTED_LABELS] or [(-1, "unlabelled")]
    with rc_context({"text.parse_math": False, "font.size": 8}):
        figure = Figure(figsize=(4.5 * len(groups), 0.6 + 1.3 * len(labels)), layout="constrained")
        grid = figure.subplots(len(labels), len(groups), sharex=True, sharey="col", squeeze=False)
        for row, (code, label) in zip(grid, labels, strict=True):
            recording = next(r for r in collection.recordings if r.labels is not None and (r.labels == code).any())
            rate_hz = recording.rate_hz or collection.rate_hz
            edges = np.flatnonzero(np.diff(recording.labels == code, prepend=False, append=False)).reshape(-1, 2)
            first, end = edges[np.diff(edges).argmax()]
            spare = max(0, round(end - first - _PLOTTED_SECONDS * rate_hz) // 2)
            shown = np.arange(first + spare, end - spare)
            for axes, columns in zip(row, groups, strict=True):
                axes.plot(np.arange(len(shown)) / rate_hz, recording.values[shown][:, columns], linewidth=0.8)
            share = summary["label_seconds"].get(label, summary["unlabelled_s"]) / max(summary["duration_s"], 0.01)
            row[0].set_title(f"{printable(label)[:60]} ({share:.0%} of the time)", loc="left")
        for top, bottom, columns in zip(grid[0], grid[-1], groups, strict=True):
            names = [printable(collection.channels[column]) for column in columns]
            top.legend(top.lines, names, title=collection.likely_units[columns[0]], loc="upper right", ncols=3)
            bottom.set_xlabel("seconds")
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=120)
