"""The scores of a stream in the terminal."""

from typing import Any

from stella_cli.reports.accuracy import score_line
from stella_cli.reports.terminal import facts


def show_stream_scores(result: dict[str, Any]) -> None:
    stream, rules = result["stream"], result["rules"]
    settings = [f"a stride of {result['stride_s']:g} s"]
    settings += [f"smoothed over {rules['smooth_s']:g} s"] * bool(rules["smooth_s"])
    settings += [f"unknown below {rules['min_confidence']:g}"] * bool(rules["min_confidence"])
    settings += ["unknown when unfamiliar"] * rules["reject_unfamiliar"]
    delay, rejected = stream["delay_s"], stream["left_out_rejected"]
    left_out = "none; --leave-out LABEL trains without one, to see whether it is rejected"
    if rejected is not None:
        left_out = (
            f"{', '.join(result['left_out'])}: {rejected:.1%} of {stream['left_out_windows']} windows called unknown"
        )
    facts(
        f"Run {result['run']} as a stream ({result['scheme']}, measured over {60 * stream['hours']:.1f} minutes)",
        {
            "data": result["data"],
            "settings": ", ".join(settings),
            "windows": score_line(result["test"]),
            "false alarms": f"{stream['false_alarms_per_hour']:.1f} an hour ({stream['false_alarms']} in all)",
            "detection delay": delay and f"median {delay['p50']:.1f} s, 90% within {delay['p90']:.1f} s",
            "missed": f"{stream['missed_bouts']} of {stream['bouts']} bouts",
            "known, called unknown": f"{stream['known_rejected']:.1%}" if stream["known_rejected"] else None,
            "left out of training": left_out,
        },
    )
