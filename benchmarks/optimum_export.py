"""Run by baselines.py inside Optimum's environment: `optimum_export.py MODEL_FOLDER OUT_FOLDER`."""

import shutil
import sys
from pathlib import Path

import onnx
from optimum.exporters.onnx import main_export
from optimum.onnxruntime import AutoOptimizationConfig, AutoQuantizationConfig, ORTOptimizer, ORTQuantizer

model, out = sys.argv[1], Path(sys.argv[2])
main_export(model, out / "plain", task="text-generation-with-past", do_validation=False)
ORTOptimizer.from_pretrained(out / "plain", ["model.onnx"]).optimize(AutoOptimizationConfig.O3(), out / "O3")
for level in ("plain", "O3"):
    config = AutoQuantizationConfig.avx512_vnni(is_static=False, per_channel=True)
    quantizer = ORTQuantizer.from_pretrained(out / level)
    # Fused operators hide their types from the quantizer unless the file states them.
    graph = onnx.load(quantizer.onnx_model_path)
    known = {value.name for value in [*graph.graph.value_info, *graph.graph.output, *graph.graph.input]}
    for node in graph.graph.node:
        if node.op_type in ("MatMul", "Gemm"):
            for name in {node.input[0], node.output[0]} - known:
                graph.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
                known.add(name)
    onnx.save(graph, quantizer.onnx_model_path)
    quantizer.quantize(config, out / f"int8-{level}")
    shutil.rmtree(out / level)
