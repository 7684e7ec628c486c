"""A reader who types the manual's commands, page by page, in one workspace. test_commands.py starts it.

Where it can, it has a network namespace of its own, whose counters show every attempt to connect, from any library
or child process.
"""

import contextlib
import io
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import traceback
from pathlib import Path

from tests.manual.pages import PAGES, commands

NEEDS = {
    r"--pytorch cuda": "a GPU",
    r"--cluster": "a cluster; tests/search starts one",
    r"^evaluate --leave-out|^quantize( --scheme int8)?$|--front-end": "seconds to trace one more model",
    r"^train ego4d": "Ego4D's files; tests/analysis trains on such",
    r"--random-weights": "GPT-2 at its full size; tests/targets builds small ones",
}
# Added to a command, so that it makes few models and waits little. The last of two equal options counts.
SHORTCUTS = {
    r"^recommend": "--window 2s --rate 50Hz --channels all --tokens 1 --threads 1 --scheme int4-llm,int8",
    r"^sweep": "--dry-run",
    r"^personalize .*--data": "--quick",
    r"^study \w": "--seeds 0 --folds none",
    r"^study benchmark": "--only trees",
    r"^study ablation": "--only default",
    r"^study tokenizers": "--only tower",
    r"^study hit-har": "--only hit-har",
    r"^study context": "--only short",
    r"--duration.*jetson": "--duration 0.5s --target raspberry-pi-5",  # the board has no TensorRT
}
NO_ROUTE = "a connection with no route"
LAST = "personalize.md"  # it leaves a personal run as the newest
SLOW_PAGE = "hit-har.md"  # its GRU takes long to export, so no later command may find its run the newest


def script():
    """Each line that can be run, once."""
    pages = sorted(PAGES, key=lambda page: (page.name == SLOW_PAGE, page.name == LAST))
    lines = [line for page in pages for line in commands(page)]
    return [line for line in dict.fromkeys(lines) if not any(re.search(need, line) for need in NEEDS)]


def attempts():
    """Connections opened, datagrams sent and packets with no route, in this namespace so far."""
    rows = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0].rstrip(":") + name: value
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    with contextlib.suppress(FileNotFoundError):
        counts |= dict(line.split() for line in Path("/proc/net/snmp6").read_text().splitlines())
    names = ("TcpActiveOpens", "UdpOutDatagrams", "IpOutNoRoutes", "Udp6OutDatagrams", "Ip6OutNoRoutes")
    return sum(int(counts.get(name, 0)) for name in names)


def typed(line, endpoint, mirror):
    """The arguments, with this test's own device, servers and ids in the place of the manual's."""
    from stella_cli.workspace import Workspace
    from tests.manual import stand_ins

    line = re.sub(r"ssh://\S+", f"ssh://board --python {shlex.quote(sys.executable)}", line)
    line = re.sub(r"http://\S+", endpoint, line)
    line = re.sub(r"^data fetch \S+", rf"\g<0> --url {mirror}/download.zip", line)
    line = re.sub(r"/dev/tty\w+", lambda _: stand_ins.serial_port(), line)
    for names, kind in ((r"\b(BUNDLE|my-bundle)\b", "bundles"), (r"\bRUN\b", "runs")):
        line = re.sub(names, next((folder.name for folder in Workspace.open().entries(kind)), "none"), line)
    return shlex.split(" ".join([line, *(flags for start, flags in SHORTCUTS.items() if re.search(start, line))]))


def run(arguments):
    from stella_cli.commands.app import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), Path("walk.csv").open() as sys.stdin:
        try:
            main(arguments)
        except SystemExit as stopped:
            code = stopped.code or 0
        except Exception:
            code = traceback.format_exc()
    return {"code": code, "out": out.getvalue(), "err": err.getvalue()}


def fill_in_the_sheet():
    from tests.analysis.narrated import CLASS_OF, read_table, write_table

    sheet = Path("review.csv")
    write_table(sheet, [row | {"verdict": CLASS_OF[row["narration_text"]]} for row in read_table(sheet)])


def main(folder, llm, isolated, also_as_json):
    os.chdir(folder := Path(folder))
    os.environ.update(HF_HUB_CACHE=str(folder / "hub"), XDG_CACHE_HOME=str(folder / "cache"), no_proxy="127.0.0.1")
    os.environ["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    outcomes = {}

    @contextlib.contextmanager
    def watched(name):
        before = attempts() if isolated else 0
        yield outcomes.setdefault(name, {})
        outcomes[name]["attempts"] = attempts() - before if isolated else None

    if isolated:
        with watched(NO_ROUTE), socket.socket() as probe:  # its own loopback, which is still down
            probe.connect_ex(("127.0.0.1", 9))
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with watched("importing the libraries"):
        import stella_cli  # noqa: F401  (first, as in the program)
        from tests.analysis.narrated import chat_server
        from tests.devices.servers import SSHD, ssh_server
        from tests.manual import stand_ins

        stand_ins.fill_hub_cache(folder / "hub", llm)
        stand_ins.write_files()
        stand_ins.shrink()
        stand_ins.trace_each_model_once()
    board = ssh_server(folder) if SSHD.exists() else contextlib.nullcontext()
    with board, chat_server() as chat, stand_ins.mirror() as mirror:
        for line in script():
            if re.search("ssh://|my-pi", line) and not SSHD.exists():
                continue
            with watched(line) as outcome:
                outcome |= run(arguments := typed(line, chat.url, mirror))
                if line in also_as_json:
                    outcome["json"] = json.loads(run([*arguments, "--json"])["out"] or "null")
            if line.startswith("labels sample") and not outcome["code"]:
                fill_in_the_sheet()
    Path("outcomes.json").write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
