import platform
import shutil
import sys

import numpy as np
import pytest

from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from tests.devices.parts import PYTHON_38, PYTHON_ARM, need
from tests.targets.elsewhere import scores_here, scores_under


def check(compilers, folder, cases, python, **environment):
    paths = [
        compilers(kind).candidate(Request(scheme), load_target(target)).model_path for kind, target, scheme in cases
    ]
    windows = compilers("prefix").builder.data.validation.take(slice(None, None, 12))
    found = scores_under(python, paths, windows, folder, **environment)
    for case, there, here in zip(cases, found, scores_here(paths, windows), strict=True):
        assert len(set(here.argmax(1))) > 1
        assert np.array_equal(there.argmax(1), here.argmax(1)), case
        assert np.abs(there - here).max() < (1e-4 if case[2] == "fp32" else 0.03 * np.ptp(here)), case


def test_xavier_bundles_under_python_3_8_and_onnx_runtime_1_16(compilers, tmp_path):
    cases = [(kind, "jetson-xavier", scheme) for kind in ("prefix", "paper") for scheme in ("fp32", "fp16", "int8")]
    check(compilers, tmp_path, cases, [need(PYTHON_38)])


NARROW = [("prefix", "local", "int8"), ("prefix", "local", "int4"), ("paper", "local", "int8")]


@pytest.mark.parametrize("processor", ["cortex-a72", "cortex-a76"])
def test_int8_and_int4_on_arm(compilers, tmp_path, processor):
    check(compilers, tmp_path, NARROW, [need(PYTHON_ARM)], QEMU_CPU=processor)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86")
def test_int8_and_int4_on_x86_without_vnni(compilers, tmp_path):
    """The Q/DQ file too, since the accuracy gate scores it on whichever CPU builds it."""
    cases = [*NARROW, ("prefix", "jetson-xavier", "int8")]
    check(compilers, tmp_path, cases, ["qemu-x86_64", "-cpu", "Haswell", sys.executable])
