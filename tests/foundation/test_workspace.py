import itertools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stella_cli.config import quantities
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Damaged, Workspace, read_json, write_json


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


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STELLA_WORKSPACE", "~/mine")
    assert Workspace.open().root == tmp_path / "mine"


def test_a_file_that_cannot_be_written_is_named_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/mine\.json'$"):
        write_json(tmp_path / "absent/mine.json", {})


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


@pytest.mark.parametrize("content", ["", "{}", "[1]", "7", '{"format": "1"}'])
def test_a_damaged_marker_or_lock_never_costs_the_workspace(workspace, content):
    workspace.remembered("things", "a", lambda: [1])
    (workspace.root / "workspace.json").write_text(content)
    (workspace.root / "locks/machine.db").write_text(content * 999)
    with Workspace.open().machine(alone=True):
        assert workspace.remembered("things", "a", lambda: [2]) == [1]
    assert read_json(workspace.root / "workspace.json") == {"format": 1}


def test_a_damaged_run_is_named(stella, workspace):
    (workspace.folder("runs", "0123456789ab") / "run.json").write_text('{"format": 1}')
    listed, evaluated = stella("runs"), stella("evaluate")
    assert (listed.code, "lacks 'id'" in listed.err) == (0, True)
    assert (evaluated.code, "runs/0123456789ab/run.json is damaged" in evaluated.err) == (2, True)


@pytest.mark.parametrize("document", [{"f1": 0.935, "labels": ["é", "walk"], "nested": {"n": [1, 2]}}, [0.935], {}])
def test_no_flipped_bit_changes_what_is_read(tmp_path, document):
    write_json(path := tmp_path / "result.json", document)
    whole = path.read_bytes()
    for place, bit in itertools.product(range(len(whole)), (1, 2, 32, 128)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with suppress(Damaged):
            assert read_json(path) == document
    path.write_bytes(whole.replace(b"\n", b"\r\n"))
    assert read_json(path) == document


def test_a_file_may_be_edited_on_purpose(tmp_path):
    write_json(path := tmp_path / "result.json", {"f1": 0.935})
    whole = path.read_bytes()
    path.write_text(re.sub(r'"\w{8}",', "null,", whole.decode(), count=1).replace("935", "5"))
    assert read_json(path)["f1"] == 0.5


def test_a_repair_keeps_what_else_the_entry_holds_and_its_place_in_the_list(workspace):
    for key in "ab":
        workspace.remembered("things", key, lambda: {"n": 1})
    (workspace.root / "things/a/enrolled").write_text("mine")
    (workspace.root / "things/a/result.json").unlink()
    os.utime(workspace.root / "things/a", (0, 0))
    assert workspace.remembered("things", "a", lambda: {"n": 2}) == {"n": 2}
    assert (workspace.root / "things/a/enrolled").read_text() == "mine"
    assert [folder.name for folder in workspace.entries("things")] == ["b", "a"]


def test_drafts_of_killed_commands_are_cleared_and_those_in_use_are_not(workspace):
    workspace.folder("partial", "scratch", "things-abandoned")

    def build(draft):
        workspace.remembered("things", "inner", lambda: 1)
        assert list(draft.parent.iterdir()) == [draft]

    workspace.entry("things", "outer", build)
