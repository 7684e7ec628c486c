"""Compiled bundles in the terminal."""

from typing import Any

from stella_cli.reports.accuracy import score_line
from stella_cli.reports.profiling import latency
from stella_cli.reports.terminal import facts, line, megabytes, table

_MOST_NAMED = 6


def repairs(result: dict[str, Any]) -> str | None:
    done = ["projector re-aligned"] if result.get("realigned") else []
    if wider := result.get("kept_wider"):
        named = [f"{layer} ({'float' if bits == 32 else f'{bits} bits'})" for layer, bits in wider.items()]
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        done.append(f"kept wider: {', '.join(named[:_MOST_NAMED])}{more}")
    return "; ".join(done) or None


def show_bundle(result: dict[str, Any]) -> None:
    gate = None
    if result["scheme"] != "fp32":
        gate = (
            f"{'passed' if result['gate_passed'] else 'FAILED'}: {-100 * result['validation_drop']:+.1f} points of F1"
        )
    facts(
        f"{'Front end' if result.get('front_end') else 'Bundle'} {result['bundle']}",
        {
            "model": f"{result['model']['title']}, run {result['run']}",
            "scheme": f"{result['scheme']} for {result['target']}, {result['quantized_share']:.1%} quantized",
            "size": megabytes(result["size_bytes"]),
            "agreement": f"{result['agreement']:.1%} with the PyTorch fp32 model, on validation windows",
            "gate": gate,
            "repaired": repairs(result),
            "validation": score_line(result["validation"]),
            "test": score_line(result["test"]),
            "next": None if result.get("front_end") or not result["gate_passed"] else "stella profile",
        },
    )


def show_schemes(result: dict[str, Any]) -> None:
    table(
        f"Precision: accuracy measured on validation data, latency and RAM {result['source']} for {result['target']}",
        ["scheme", "size", "p50", "RAM", "accuracy", "macro F1", "agreement", "gate", "bundle"],
        (
            [
                row["scheme"],
                megabytes(row["size_bytes"]),
                latency(row),
                megabytes(row["peak_rss_bytes"]),
                f"{row['validation']['accuracy']:.3f}",
                f"{row['validation']['macro_f1']:.3f}",
                f"{row['agreement']:.1%}",
                "FAILED" if not row["gate_passed"] else "repaired" if repairs(row) else "passed",
                row["id"],
            ]
            for row in result["schemes"]
        ),
    )
    for note in result["notes"]:
        line(note)
    line()
    show_bundle(result)
