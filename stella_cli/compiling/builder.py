"""Graphs of one run at any mix of precisions. The costly steps are done once, and only when first needed."""

from functools import cached_property
from pathlib import Path

import onnx_ir as ir
from torch import Tensor, nn

from stella_cli import progress
from stella_cli.compiling.block_weights import BlockWeights
from stella_cli.compiling.calibration import Inputs, calibration_windows, observe
from stella_cli.compiling.graph import make_lean, node_name
from stella_cli.compiling.half_precision import to_half_precision
from stella_cli.compiling.loadable import needs_float_weights, uses_block_weights
from stella_cli.compiling.lowering import lower, require_loadable
from stella_cli.compiling.narrowed import Narrowed
from stella_cli.compiling.outline import Shelf
from stella_cli.compiling.schemes import FLOAT, WIDER, Plan, Request
from stella_cli.compiling.sensitivity import sensitivities
from stella_cli.compiling.static_int8 import Span, StaticInt8, spans
from stella_cli.compiling.stored_weights import storable, store_as_int8
from stella_cli.compiling.trace import trace
from stella_cli.config.recipe import Recipe
from stella_cli.config.target import Target
from stella_cli.data.prepare import Prepared
from stella_cli.models.classifier import Classifier
from stella_cli.runtime.errors import InputError

_LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the nodes
_SENSITIVITY_WINDOWS = 32
_RANGE_WINDOWS = 16


class GraphBuilder:
    def __init__(self, model: Classifier, data: Prepared, shelf: Shelf | None = None) -> None:
        self.model, self.data, self.shelf = model, data, shelf
        self._narrowed: dict[tuple[str, int, bool, bool], Narrowed] = {}
        self._inputs: dict[int, dict[str, Inputs]] = {}

    @cached_property
    def float_graph(self) -> ir.Model:
        with progress.task("Tracing the model"):
            return trace(self.model, self.data.signature, (), self.shelf)

    @cached_property
    def layers(self) -> dict[str, nn.Linear]:
        """The Linear layers that the graph runs, by path."""
        names = {node.name for node in self.float_graph.graph}
        modules = self.model.named_modules()
        return {path: layer for path, layer in modules if isinstance(layer, nn.Linear) and node_name(path) in names}

    @cached_property
    def windows(self) -> Tensor:
        return calibration_windows(self.data.train)

    def inputs(self, bits: int) -> dict[str, Inputs]:
        """Only 4 bits use covariances, which take longer to gather than all the rest."""
        if not (self._inputs.keys() & {4, bits}):
            with progress.task("Calibrating on training windows"):
                self._inputs[bits] = observe(self.model, self.layers, self.windows, covariances=bits == 4)
        return self._inputs[min(self._inputs)]

    @cached_property
    def spans(self) -> dict[str, Span]:
        """By row where each row has a fixed role (sensor, prompt, label); a tower's rows are alike."""
        with progress.task("Calibrating on training windows"):
            found = spans(self.model, self.layers, self.windows)
        ranks = {node.name: len(node.outputs[0].shape or ()) for node in self.float_graph.graph}
        return {
            path: span if ranks[node_name(path)] == 3 and not path.startswith("tower") else span.over_rows()
            for path, span in found.items()
        }

    def plan(self, request: Request, target: Target) -> Plan:
        bits = request.bits if uses_block_weights(target) else max(request.bits, 8)
        return {path: bits for path in self.layers if bits < FLOAT and request.covers(path)}

    def narrowed(self, path: str, bits: int, target: Target) -> Narrowed:
        blocks, as_float = uses_block_weights(target), needs_float_weights(target)
        key = path, bits, blocks, as_float
        if key not in self._narrowed:
            self._narrowed[key] = (
                BlockWeights.quantize(path, self.layers[path], self.inputs(bits)[path], bits)
                if blocks
                else StaticInt8.quantize(self.layers[path], self.spans[path], as_float)
            )
        return self._narrowed[key]

    def narrowed_by(self, plan: Plan, target: Target) -> dict[str, Narrowed]:
        return {path: self.narrowed(path, bits, target) for path, bits in plan.items() if bits < FLOAT}

    def widening_bytes(self, path: str, bits: int) -> int:
        """At most this much is added by making one layer a step wider."""
        return self.layers[path].weight.numel() * (WIDER[bits] - bits) // 8

    def harm(self, plan: Plan, target: Target) -> dict[str, float]:
        narrowed = self.narrowed_by(plan, target)
        with progress.task("Finding the sensitive layers"):
            return sensitivities(self.model, self.layers, narrowed, self.windows[:_SENSITIVITY_WINDOWS])

    def realigned(self, plan: Plan, recipe: Recipe, target: Target) -> "GraphBuilder":
        """A builder whose projector has been tuned through the LLM as `plan` quantizes it."""
        from stella_cli.compiling.realign import with_realigned_projector  # seldom needed, and slow to import

        model = with_realigned_projector(self.model, self.narrowed_by(plan, target), self.data, recipe)
        other = GraphBuilder(model, self.data, self.shelf)
        vars(other).update({name: found for name, found in vars(self).items() if name in ("_inputs", "spans")})
        other._narrowed = {key: layer for key, layer in self._narrowed.items() if not key[0].startswith("projector")}
        return other

    def quantized_share(self, plan: Plan, half_precision: bool, target: Target) -> float:
        """Of the numbers that the float graph stores."""
        total = sum(
            value.const_value.size for value in self.float_graph.graph.initializers.values() if value.const_value
        )
        stored = storable(self.float_graph.graph) if half_precision or _stores_int8(plan, target) else []
        if half_precision:
            plan = {path: 16 for path in self.layers if Request("fp16").covers(path)}
        matrices = sum(self.layers[path].weight.numel() for path, bits in plan.items() if bits < FLOAT)
        return (matrices + sum(weight.size for _, _, weight in stored)) / total

    def write(self, path: Path, plan: Plan, half_precision: bool, target: Target) -> ir.Model:
        model = self.float_graph.clone()
        nodes = {node.name: node for node in model.graph}
        for layer, narrowed in self.narrowed_by(plan, target).items():
            narrowed.replace(nodes[node_name(layer)])
        make_lean(model)
        lower(model, target)
        if _stores_int8(plan, target):
            store_as_int8(model.graph)
            make_lean(model)
        if half_precision:
            to_half_precision(model, self.windows[:_RANGE_WINDOWS].numpy())
        save(model, path, target)
        return model


def _stores_int8(plan: Plan, target: Target) -> bool:
    return uses_block_weights(target) and any(path.startswith("tower") for path in plan)


def save(model: ir.Model, path: Path, target: Target) -> None:
    require_loadable(model, target)
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)
    if size > _LARGEST_FILE:
        raise InputError(
            f"This graph would be {size / 1e9:.1f} GB, and one ONNX file holds at most 2 GiB.",
            "Use a narrower --scheme, a smaller backbone, or `stella export --front-end`.",
        )
    ir.save(model, path, format="protobuf")
