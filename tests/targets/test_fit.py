import shutil
import subprocess
import sys

import pytest

from stella_cli.artifacts import find_bundle
from stella_cli.compiling.loadable import loadable_schemes, nearest_schemes
from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from stella_cli.runtime.errors import InputError
from stella_cli.search.fit import bundle_for_target
from tests.devices.parts import refused

LOCAL, XAVIER = load_target(), load_target("jetson-xavier")


@pytest.fixture
def int4(compilers, workspace):
    """The newest bundle of a copy of the shared workspace, which holds the Xavier build already."""
    compilers("prefix").candidate(Request("fp16"), XAVIER)
    bundle = compilers("prefix").bundle(Request("int4-llm"), LOCAL, 2.0)
    shutil.copytree(compilers("prefix").workspace.root, workspace.root)
    return find_bundle(workspace, bundle.folder.name)


def test_a_bundle_that_suits_is_kept(workspace, int4):
    fitted = bundle_for_target(workspace, int4, load_target("raspberry-pi-5"))
    assert (fitted.bundle, fitted.facts) == (int4, {})


def test_profile_takes_the_nearest_bundle_and_says_why(stella, workspace, int4):
    outcome = stella("profile", "--target", "jetson-xavier", "--json")
    result = outcome.json
    assert (result["scheme"], result["source"], result["stride_s"]) == ("fp16", "estimated", 2.0)
    assert result["substituted_from"] == str(int4.folder) != result["bundle"]
    for words in ("MatMulNBits", "LayerNormalization", "opset 21", "fp16"):
        assert words in result["substitution"]
        assert words in outcome.err
    assert find_bundle(workspace).folder == int4.folder


def test_a_substitute_that_is_built_already_loads_no_torch(workspace, int4):
    code = (
        "import sys; from stella_cli.search import fit; from stella_cli.config.target import load_target;"
        "w = fit.Workspace.open(); b = fit.Bundle.open(sys.argv[1]);"
        "b = fit.bundle_for_target(w, b, load_target('jetson-xavier')).bundle;"
        "print(b.manifest.scheme, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, int4.folder], text=True).split() == ["fp16", "False"]


def test_a_bundle_without_its_run_cannot_be_rebuilt(workspace, int4):
    shutil.rmtree(workspace.root / "runs")
    with pytest.raises(InputError, match=f"MatMulNBits.*Its run, {int4.manifest.run}, is not in"):
        bundle_for_target(workspace, int4, XAVIER)


def test_a_scheme_that_the_target_cannot_load_is_refused_with_those_it_can(stella, int4):
    outcome = stella("quantize", int4.manifest.run, "--scheme", "int4", "--target", "jetson-xavier")
    refused(outcome, "jetson-xavier cannot load int4", "fp16, int8-llm, int8, fp32")


def test_the_nearest_scheme_is_the_same_one_where_the_target_has_it():
    assert nearest_schemes("int8", XAVIER, uses_llm=True) == ["int8", "fp16", "int8-llm", "fp32"]
    assert nearest_schemes("int4", XAVIER, uses_llm=False) == ["fp16", "int8", "fp32"]
    assert nearest_schemes("fp16", load_target("galaxy-s23-nnapi"), uses_llm=True) == ["fp32"]
    assert loadable_schemes(LOCAL.changed({"int8_format": "qdq"})) == ["int8-llm", "int8", "fp32", "fp16"]
