"""Scores of a model with memory beyond its causal actions: its scenarios, and the paper's offline model."""

from typing import Any

import numpy as np
import torch

from stella_cli.data.windows import Windows
from stella_cli.models.classifier import Classifier
from stella_cli.models.sequence.classifier import SequenceClassifier
from stella_cli.training.hardware import true_float32
from stella_cli.training.inference import predict
from stella_cli.training.memory import chains
from stella_cli.training.metrics import confusion_matrix, headline, summary

_WHOLE_STRETCH = 2**40


def context_scores(model: Classifier, windows: Windows, scenario_names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(model, SequenceClassifier):
        return {}
    assert windows.context is not None
    actions, scenarios = offline_scores(model, windows)
    scores: dict[str, Any] = {"offline": summary(windows, actions)}
    # These recordings list their own scenarios. One that the model lacks is always missed.
    names = list(dict.fromkeys([*scenario_names, *windows.context.scenarios]))
    truth = np.array([*map(names.index, windows.context.scenarios), -1])[windows.context.scenario]
    known = truth >= 0
    if scenarios is not None and known.any():
        causal = predict(model, windows, "Scoring scenarios", "scenario_scores")
        for key, own in (("offline_scenario", scenarios), ("scenario", causal)):
            scores[key] = headline(confusion_matrix(truth[known], own[known].argmax(1), len(names)))
    return scores


@torch.inference_mode()
@true_float32()
def offline_scores(model: SequenceClassifier, windows: Windows) -> tuple[np.ndarray, np.ndarray | None]:
    """Each stretch is centred on its own mean and cut into sequences, whose windows all see one another."""
    assert windows.context is not None
    device, length = model.sharpness.device, model.length
    ends = dict(zip(windows.starts.tolist(), windows.context.end.tolist(), strict=True))
    found: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
    for chain in chains(windows, _WHOLE_STRETCH):
        starts = np.arange(chain[0], ends[int(chain[-1])] - windows.length + 1, windows.length)
        raw = torch.from_numpy(windows.at(starts)).to(device)
        centre = model.tower.conditioning(raw).mean((0, 2))[None, None]
        for first in range(0, len(starts), length):
            # The last sequence reaches back, so that it is as full as the others.
            positions = torch.arange(-length, 0) + min(first + length, len(starts))
            if not any(start in ends for start in starts[first : first + length].tolist()):
                continue
            present = (positions >= 0)[None].to(device)
            actions, scenario, _ = model.offline(
                model.embed(raw[positions.clamp(min=0)][None], present, centre), present
            )
            for position, scores in zip(positions.tolist(), actions[0], strict=True):
                if position >= first:
                    found[int(starts[position])] = scores, None if scenario is None else scenario[0]
    by_action, by_scenario = zip(*(found[start] for start in windows.starts.tolist()), strict=True)
    return torch.stack(by_action).cpu().numpy(), torch.stack(by_scenario).cpu().numpy() if model.head.scenario else None
