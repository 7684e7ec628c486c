import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.config.profile import load_profile
from stella_cli.data import collection, summary
from stella_cli.data.prepare import prepare
from stella_cli.progress import log
from stella_cli.reports.terminal import table
from tests.recordings import CHANNELS, LABELS, as_csv, motion, write_plain_csv


def test_the_summary(stella, tmp_path):
    found = stella("data", "inspect", write_plain_csv(tmp_path / "a.csv", subjects=2), "--json").json
    assert (found["recordings"], found["samples"], found["rate_hz"], found["gaps"]) == (6, 3000, 50, 0)
    assert (found["channels"], found["subjects"]) == (list(CHANNELS), ["1", "2"])
    assert found["label_seconds"] == dict.fromkeys(LABELS, 20)


def test_a_kept_summary_warns_again_and_gives_way_to_a_changed_file(files, workspace, monkeypatch):
    text, said = as_csv("time,x,y,z", np.arange(500) / 50, motion(1)[:, :3]) + "10,0.1\n", []
    spec = DataSpec(path=files({"a.csv": text}))
    monkeypatch.setattr(summary, "_WORTH_KEEPING_S", 0)
    monkeypatch.setattr(log, "callHandlers", lambda record: said.append(record.getMessage()))
    first = summary.inspected(spec, workspace)
    with monkeypatch.context() as unread:
        unread.delattr(collection, "collect")
        assert summary.inspected(spec, workspace) == first
    assert said == ["Skipped 1 torn lines of a.csv."] * 2
    files({"a.csv": text + "10.02,0,0,1\n"})
    assert summary.inspected(spec, workspace)["samples"] == 501


def test_a_marked_split_and_the_next_step_are_shown(stella, files):
    take = as_csv("time,x,y,z", np.arange(500) / 50, motion(1)[:, :3])
    folder = files(dict.fromkeys(["train/sit.csv", "train/walk.csv", "test/sit.csv", "test/jump.csv"], take))
    shown = " ".join(stella("data", "inspect", folder).out.split())
    assert "marked split 2 test, 2 train only in test jump" in shown
    assert shown.endswith(f"Next: stella recommend --data {folder} --stride 1s")


def test_a_long_table_is_aligned_and_stays_text(capsys):
    table("Long", ["name", "count"], [["\u6b69\x1b", 1], *(["walking", n] for n in range(600))])
    assert capsys.readouterr().out.splitlines()[4:6] == ["\u6b69\\x1b   1", "walking  0"]


def test_unlabelled_data_with_gaps_is_shown_and_drawn(stella, files, tmp_path):
    folder = files({"a.csv": as_csv("time,x,y,$z^$", np.r_[0:100, 200:600] / 50, motion(1)[:, :3])})
    outcome = stella("data", "inspect", folder, "--plot", tmp_path / "look.svg")
    assert "gaps 1 subjects not named labels none" in " ".join(outcome.out.split())
    assert "<svg" in (tmp_path / "look.svg").read_text()


def test_the_written_profile_keeps_what_the_flags_settled(stella, files, tmp_path, workspace):
    kinds = ['say "hi"', "a.b=c"]
    contents = {f"{who}/{n}.txt": as_csv("", motion(n, seed=ord(who))[:, :3], str(n)) for who in "abc" for n in (0, 1)}
    flags = ["--columns", "ax,ay,az,kind", "--rename", "kind=label", "--path-pattern", "{subject}/*"]
    command = ["data", "inspect", files(contents), *flags, "--write-profile", tmp_path / "mine.toml"]
    assert "--rate" in stella(*command).err
    assert stella(*command, "--rate", "25Hz").code == 0
    written = (tmp_path / "mine.toml").read_text()
    (tmp_path / "mine.toml").write_text(written.replace('= "0"', f"= '{kinds[0]}'").replace('= "1"', f"= '{kinds[1]}'"))
    data = prepare(load_profile(str(tmp_path / "mine.toml")), workspace)
    assert (data.signature.labels, data.signature.rate_hz, set(data.test.subjects)) == (tuple(kinds[::-1]), 25, {"c"})
    assert "already exists" in stella(*command, "--rate", "25Hz").err
