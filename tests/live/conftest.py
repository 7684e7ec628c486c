import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.bundles import write_bundle


@pytest.fixture
def compass(tmp_path):
    """`compass(name)`: a bundle whose embedding is the mean of its window, and whose labels are the axes x, y and z."""

    def write(name="compass", swap=False, **fields):
        nodes = [
            helper.make_node("ReduceMean", ["window"], ["mean"], axes=[2], keepdims=0),
            helper.make_node("Gather", ["mean", "order"], ["embedding"], axis=1),
            helper.make_node("Mul", ["mean", "gain"], ["scores"]),
        ]
        outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 3]) for n in ("scores", "embedding")]
        constants = [
            helper.make_tensor("gain", TensorProto.FLOAT, [], [5]),
            helper.make_tensor("order", TensorProto.INT64, [3], [2, 1, 0] if swap else [0, 1, 2]),
        ]
        window = helper.make_tensor_value_info("window", TensorProto.FLOAT, ["batch", 3, 25])
        graph = helper.make_graph(nodes, "compass", [window], outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
        centres = np.eye(3)[:: -1 if swap else 1].tolist()
        familiar = {"centres": centres, "labels": [0, 1, 2], "least_similarity": 0.9}
        fields = {"labels": ("x", "y", "z"), "window_samples": 25, "familiar": familiar} | fields
        return write_bundle(tmp_path / name, model=model, **fields)

    return write
