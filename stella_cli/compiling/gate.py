"""The accuracy gate: measure a quantized file on validation windows, and repair it until it keeps the run's F1."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stella_cli.compiling.builder import GraphBuilder
from stella_cli.compiling.golden import golden_cases
from stella_cli.compiling.schemes import AUTO, FLOAT, MIN_AGREEMENT, Plan, Request
from stella_cli.compiling.sensitivity import widened
from stella_cli.config.target import Target
from stella_cli.progress import log
from stella_cli.runtime.errors import ConstraintError
from stella_cli.training.evaluation import graph_outputs
from stella_cli.training.metrics import summary
from stella_cli.training.runs import Run

# How much larger than the plain scheme each repair may make the file. Beyond the last, it is another scheme.
_GROWTH = (0.03, 0.1, 0.2, 0.4, 0.7)
_AUTO_GROWTH = (*_GROWTH, 1.0, 2.0, 4.0)
_GROWTH_FOR_AGREEMENT = 0.2  # the most spent when F1 holds and only agreement is low
_NAMED_LAYERS = 5
_MANIFEST_FACTS = 10_000  # bytes, beside the golden cases and the list of layers


@dataclass(frozen=True)
class Attempt:
    path: Path
    plan: Plan
    scores: np.ndarray
    drop: float
    agreement: float
    quantized_share: float
    realigned: bool


@dataclass(frozen=True)
class Verdict:
    attempt: Attempt
    passed: bool
    kept_wider: Plan
    sensitive_layers: list[str]


class Gate:
    def __init__(self, run: Run, builder: GraphBuilder, request: Request, target: Target, folder: Path) -> None:
        self.run, self.original, self.request, self.target, self.folder = run, builder, request, target, folder
        self.reference = run.validation_scores()
        self.best: Attempt | None = None
        self.tries = 0

    def verdict(self) -> Verdict:
        """Leaves the best file found in the folder, at the verdict's `attempt.path`."""
        request, builder = self.request, self.original
        plain = builder.plan(request, self.target)
        best = self._attempt(builder, plain)
        size = best.path.stat().st_size
        room = self._room(best)
        fills_size = request.scheme == AUTO and request.max_size is not None
        harm: dict[str, float] = {}
        if plain and (fills_size or not self._good(best)):
            harm = builder.harm(plain, self.target)
            if not self._good(best) and self._llm_is_most_to_blame(harm):
                best = self._attempt(tuned := builder.realigned(plain, self.run.profile.recipe, self.target), plain)
                builder = tuned if best.realigned else builder
            by_bits = {request.bits: harm}
            if request.bits < 8 and (fills_size or not self._good(best)):
                by_bits[8] = self.original.harm(dict.fromkeys(plain, 8), self.target)
            growths = _AUTO_GROWTH if request.scheme == AUTO else _GROWTH
            for allowance in [room] if fills_size else sorted({min(room, growth * size) for growth in growths}):
                settled = self._good(best) or (self._keeps_f1(best) and allowance > _GROWTH_FOR_AGREEMENT * size)
                if settled and not fills_size:
                    break
                best = self._attempt(builder, widened(plain, by_bits, self.original.widening_bytes, allowance))
        wider = {layer: bits for layer, bits in best.plan.items() if bits != plain[layer]}
        blamed = sorted(harm, key=harm.__getitem__, reverse=True)[:_NAMED_LAYERS]
        return Verdict(best, self._keeps_f1(best), wider, blamed)

    def _room(self, smallest: Attempt) -> float:
        """Bytes that repairs may add before the bundle passes the size limit."""
        if self.request.max_size is None:
            return np.inf
        manifest = _MANIFEST_FACTS + len(json.dumps([golden_cases(smallest.path, self.run.signature), smallest.plan]))
        size = smallest.path.stat().st_size + manifest
        if size > self.request.max_size:
            raise ConstraintError(
                f"At its smallest, {self.request.scheme} makes this model {size / 1e6:.1f} MB.",
                "Raise --max-size, or train with --llm-depth, a smaller --backbone or --model linear."
                if self.run.profile.model.uses_llm
                else "Raise --max-size, or use --scheme auto.",
            )
        return self.request.max_size - size

    def _attempt(self, builder: GraphBuilder, plan: Plan) -> Attempt:
        """Build and measure one file; keep and return the best so far."""
        self.tries += 1
        path, validation = self.folder / f"attempt-{self.tries}.onnx", builder.data.validation
        builder.write(path, plan, self.request.scheme == "fp16", self.target)
        scores = graph_outputs(path, validation, f"Scoring the {self.request.scheme} file on validation windows")
        finite = np.isfinite(scores).all()
        attempt = Attempt(
            path,
            plan,
            scores,
            drop=self.run.record["validation"]["macro_f1"] - summary(validation, scores)["macro_f1"] if finite else 1.0,
            agreement=float(np.mean(scores.argmax(1) == self.reference.argmax(1))),
            quantized_share=builder.quantized_share(plan, self.request.scheme == "fp16", self.target),
            realigned=builder is not self.original,
        )
        if not self._good(attempt) and any(bits < FLOAT for bits in plan.values()):
            log.info("F1 moves by %+.1f points; %.1f%% of labels agree.", -100 * attempt.drop, 100 * attempt.agreement)
        worse, self.best = sorted([attempt, self.best or attempt], key=self._merit)
        if worse is not self.best:
            worse.path.unlink()
        return self.best

    def _merit(self, attempt: Attempt) -> tuple[bool, float, float]:
        return self._keeps_f1(attempt), attempt.agreement, -float(np.abs(attempt.scores - self.reference).mean())

    def _keeps_f1(self, attempt: Attempt) -> bool:
        return attempt.drop <= self.request.max_drop

    def _good(self, attempt: Attempt) -> bool:
        return self._keeps_f1(attempt) and attempt.agreement >= MIN_AGREEMENT

    @staticmethod
    def _llm_is_most_to_blame(harm: dict[str, float]) -> bool:
        return sum(value for layer, value in harm.items() if layer.startswith("llm.")) > sum(harm.values()) / 2
