import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella_cli.config import quantities
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace


def test_a_failed_build_leaves_nothing_and_a_finished_one_is_kept(workspace):
    def broken(draft):
        (draft / "half").write_text("x")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        workspace.entry("things", "a", broken)
    assert workspace.entries("things") == []
    folder = workspace.entry("things", "a", lambda draft: (draft / "whole").write_text("y"))
    assert workspace.entry("things", "a", broken) == folder
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_callers_at_once_build_once(workspace):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: workspace.remembered("things", "a", lambda: builds.append(n) or n), range(4))
    assert set(answers) == set(builds)
    assert len(builds) == 1


def test_a_damaged_result_is_computed_again(workspace):
    workspace.remembered("things", "a", lambda: [1])
    (workspace.root / "things/a/result.json").write_text("[")
    assert workspace.remembered("things", "a", lambda: [2]) == [2]


def test_a_newer_format_is_refused(workspace):
    (workspace.folder() / "workspace.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        Workspace.open()


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (quantities.duration, "10m", 600),
        (quantities.duration, " 250 MS ", 0.25),
        (quantities.duration, 2, 2),
        (quantities.rate, "12.5hz", 12.5),
        (quantities.size, "64MB", 64e6),
        (quantities.size, "1GiB", 2**30),
        (quantities.fraction, "90%", 0.9),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["", "0s", "-1s", "1,5s", "nan", "inf", "1e999", "5 parsecs", "1s 2s"])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(ValueError, match="write it like"):
        quantities.duration(text)


@given(st.text() | st.from_regex(r"[0-9.e+-]{0,12} ?(ms|s|MB|%)?", fullmatch=True))
def test_any_text_gives_a_finite_amount_or_a_value_error(text):
    for parse in (quantities.duration, quantities.size, quantities.fraction):
        try:
            assert 0 <= parse(text) < float("inf")
        except ValueError as error:
            assert "write it like" in str(error)


@pytest.mark.parametrize("content", ["", "{}", "[1]", "7"])
def test_a_damaged_marker_never_costs_the_workspace(workspace, content):
    marker = workspace.folder() / "workspace.json"
    marker.write_text(content)
    with pytest.raises(InputError) as refused:
        Workspace.open()
    assert refused.value.next_step == f"Delete {marker} and run again."


def test_a_damaged_run_is_named_and_a_damaged_lock_too(stella, workspace):
    (workspace.folder("runs", "0123456789ab") / "run.json").write_text('{"format": 1}')
    listed, evaluated = stella("runs"), stella("evaluate")
    assert (listed.code, "lacks 'id'" in listed.err) == (0, True)
    assert (evaluated.code, f"Delete {workspace.root}/runs/0123456789ab and" in evaluated.err) == (2, True)
    (workspace.folder("locks") / "machine.db").write_text("not a database, though it is long enough to be one" * 9)
    with pytest.raises(InputError, match="as a lock"), workspace.machine():
        pass
