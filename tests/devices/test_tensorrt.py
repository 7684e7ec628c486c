"""Our side of the TensorRT engine, against stand-ins. These tests say nothing of TensorRT itself."""

import ctypes
import shutil
import subprocess
import sys

import pytest

from stella_cli.runtime import cuda, golden
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.engines import TENSORRT, open_engine
from stella_cli.runtime.errors import InputError
from tests.devices.tensorrt_stand_in import DRIVER, DataType, Layer, tensorrt

INPUTS = [{"name": "window", "shape": [1, 3, 50], "dtype": "float32"}]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", path, "-"], input=DRIVER, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def load(driver, bundle, monkeypatch):
    monkeypatch.setattr(cuda.ctypes, "CDLL", lambda name: driver)

    def load(trt):
        monkeypatch.setitem(sys.modules, "tensorrt", trt)
        return open_engine(bundle / "model.onnx", TENSORRT)

    return load


@pytest.mark.parametrize(("version", "network_flags"), [("8.5.2.2", 1), ("10.3.0", 2), ("11.0.0", 0)])
def test_each_version_builds_once_and_gives_the_golden_outputs(load, bundle, tmp_path, version, network_flags):
    trt = tensorrt(version)
    for _ in range(2):
        engine = load(trt)
        assert golden.replay(engine, Bundle.open(bundle).manifest, INPUTS)["max_difference"] < 1e-5
        assert engine.fixed_batch == 1
        engine.close()
    assert trt.builds == [(network_flags, set())]
    next(tmp_path.glob("cache/stella/engines/*/engine.plan")).write_bytes(b"")
    load(trt).close()
    assert len(trt.builds) == 2


def test_8_5_keeps_in_fp32_what_the_file_does(load):
    layers = [Layer("REDUCE", "FLOAT", "FLOAT"), Layer("IDENTITY", "FLOAT", "HALF")]
    layers += [Layer("MATRIX_MULTIPLY", "HALF", "HALF"), Layer("DEQUANTIZE", "FLOAT", "FLOAT")]
    load(trt := tensorrt("8.5.2.2", layers)).close()
    assert trt.builds[0][1] == {"FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"}
    assert [layer.precision for layer in layers] == [DataType.FLOAT, None, None, None]


def test_failures_name_their_cause(load, bundle, monkeypatch):
    with pytest.raises(InputError, match="too old"):
        load(tensorrt("8.2.1"))
    (bundle / "model.onnx").write_bytes(b"unreadable")
    with pytest.raises(InputError, match="Plugin not found"):
        load(tensorrt("8.5.2.2"))
    monkeypatch.setenv("NO_GPU", "1")
    with pytest.raises(InputError, match="cuInit failed with CUDA_ERROR_NO_DEVICE"):
        load(tensorrt("10.3.0"))
