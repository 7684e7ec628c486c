"""Android has no Python for the agent, so adb drives ONNX Runtime's own `onnxruntime_perf_test`."""

import math
import secrets
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling.hosts import Host
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.progress import task
from stella_cli.runtime import trace
from stella_cli.runtime.agent import CACHED_MODELS
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.facts import find
from stella_cli.runtime.timing import FEWEST_RUNS, MOST_SAMPLES
from stella_cli.workspace import file_sha256

HOME = "/data/local/tmp/stella"
PERF_TEST = "onnxruntime_perf_test"
GET_PERF_TEST = (
    f"Build {PERF_TEST} from ONNX Runtime's source (./build.sh --android --android_abi arm64-v8a --config Release), "
    "and give it once with --perf-test; the .so files beside it are copied too."
)
_SLOWEST_BYTES_PER_S = 1e6
_TRACED_RUNS = 5
_LIMITS = (
    f"{PERF_TEST} can neither pace runs nor return outputs, so the verdict rests on back-to-back timing, "
    "which can flatter a phone, and the golden inputs were not replayed."
)


class Phone:
    def __init__(self, host: Host, timeout_s: float) -> None:
        if not shutil.which("adb"):
            raise InputError("There is no `adb` on the PATH.", "Install Android's platform tools (Debian: adb).")
        self._host = host
        self._timeout_s = timeout_s

    def _adb(self, *arguments: str, extra_s: float = 0, next_step: str = "") -> str:
        """When adb is ended, the device hangs up on whatever it was running."""
        command = ["adb", *(("-s", self._host.name) if self._host.name else ()), *arguments]
        allowed_s = self._timeout_s + extra_s
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=allowed_s
            )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"{self._host} has not answered for {allowed_s:.0f} s.",
                "Check the cable and the device. If the model really is that slow, raise --timeout.",
            ) from None
        if done.returncode:
            words = "\n".join((done.stdout + done.stderr).strip().splitlines()[-4:])[-1000:]
            raise InputError(
                f"adb {arguments[0]} on {self._host} failed: {words or 'the connection was lost'}",
                next_step or "Check that `adb devices` lists the device as `device`, and that it has free space.",
            )
        return done.stdout

    def _shell(self, script: str, *values: object, **settings: Any) -> str:
        """`script` is ours; each `{}` in it takes a value, quoted."""
        return self._adb("shell", script.format(*(shlex.quote(str(value)) for value in values)), **settings)

    def inspect(self) -> dict[str, Any]:
        properties, memory, disk, cores, architecture, ready = self._shell(
            "getprop; echo @@; cat /proc/meminfo; echo @@; df -k {}; echo @@; nproc; echo @@; uname -m; echo @@; "
            "ls {} 2>/dev/null; true",
            PurePosixPath(HOME).parent,
            f"{HOME}/bin/{PERF_TEST}",
        ).split("@@\n")

        def android(name: str) -> str:
            return find(rf"^\[ro\.{name}\]: \[(.*)\]", properties) or ""

        kibibytes = find(r"^MemTotal:\s*(\d+)", memory), find(r"(\d+)\s+\d+%", disk)
        memory_bytes, free_bytes = (int(count) * 1024 if count else None for count in kibibytes)
        return {
            "hardware": " ".join(filter(None, map(android, ("product.model", "soc.model")))) or architecture.strip(),
            "architecture": architecture.strip(),
            "system": f"Android {android('build.version.release')}".strip(),
            "cores": int(cores),
            "memory_bytes": memory_bytes,
            "free_bytes": free_bytes,
            "power_mode": None,
            "perf_test": bool(ready.strip()),
        }

    def _copy(self, source: Path, destination: str, digest: str) -> None:
        def is_there(path: str) -> bool:
            return self._shell("sha256sum < {} 2>/dev/null; true", path, extra_s=extra_s).startswith(digest)

        size = source.stat().st_size
        extra_s, draft = size / _SLOWEST_BYTES_PER_S, f"{HOME}/draft-{secrets.token_hex(4)}"
        if is_there(destination):
            return
        self._shell("mkdir -p {}", PurePosixPath(destination).parent)
        try:
            with task(f"Copying {source.name} to {self._host}"):
                self._adb("push", str(source.resolve()), draft, extra_s=extra_s)
            if not is_there(draft):
                raise InputError(f"The copy of {source} does not match its hash.", "Check the cable, then run again.")
            self._shell("chmod 755 {} && mv {} {}", draft, draft, destination)
        finally:
            self._remove(draft)

    def _remove(self, path: str) -> None:
        with suppress(InputError):  # the device may be what failed
            self._shell("rm -rf {}", path, extra_s=min(0, 5 - self._timeout_s))

    def measure(self, model: ModelFile, target: Target, plan: Plan) -> dict[str, Any]:
        """A record like the agent's."""
        if target.engine != "onnxruntime":
            raise InputError(f"{target.name} does not run on Android.", "Give an Android --target, or an ssh:// host.")
        machine = self.inspect()
        if plan.perf_test:
            for path in (*plan.perf_test.parent.glob("*.so"), plan.perf_test):
                self._copy(path, f"{HOME}/bin/{PERF_TEST if path == plan.perf_test else path.name}", file_sha256(path))
        elif not machine["perf_test"]:
            raise InputError(f"{self._host} has no {PERF_TEST}.", GET_PERF_TEST)
        folder, scratch = f"{HOME}/models/{model.key}", f"{HOME}/run-{secrets.token_hex(4)}"
        self._shell(
            'mkdir -p {0} && touch {0} && cd {0}/.. && ls -t | tail -n +{1} | while read d; do rm -rf "./$d"; done',
            folder,
            CACHED_MODELS + 1,
        )
        for name, digest in model.hashes.items():
            self._copy(model.path.parent / name, f"{folder}/{name}", digest)
        threads = plan.threads or target.threads or min(machine["cores"], 4)
        flags = [*_flags(model, target), "-x", threads]
        try:
            self._shell("mkdir {}", scratch)
            timed = self._time(scratch, flags, f"{folder}/{model.path.name}", model, target, plan)
        finally:
            self._remove(scratch)
        return {
            **timed,
            "threads": threads,
            "machine": machine,
            "runtime": PERF_TEST,
            "golden": None,
            "warnings": [_LIMITS],
        }

    def _time(
        self, scratch: str, flags: list[object], path: str, model: ModelFile, target: Target, plan: Plan
    ) -> dict[str, Any]:
        loading_s, timing = plan.loading(model, target)["loading_s"], plan.timing(model)

        def run(result: str, expected_s: float, *more: object) -> tuple[str, list[float]]:
            arguments = [*flags, *more, path, result]
            printed = self._shell(
                "cd {0} && ORT_DISABLE_TELEMETRY=1 LD_LIBRARY_PATH={1} ADSP_LIBRARY_PATH={1} exec {1}/{2} "
                + " ".join(f"{{{index + 3}}}" for index in range(len(arguments))),
                *(scratch, f"{HOME}/bin", PERF_TEST, *arguments),
                extra_s=loading_s + 3 * expected_s,
                next_step=f"Check the cable, that this {PERF_TEST} was built with {target.provider}, and the --target.",
            )
            rows = [row.rsplit(",", 4) for row in self._shell("cat {}", f"{scratch}/{result}").splitlines()]
            return printed, [float(row[1]) * 1e3 for row in rows if len(row) == 5]  # it writes seconds

        with task("Tracing operators"):
            _, first = run("traced.csv", 0, "-m", "times", "-r", _TRACED_RUNS, "-p", "trace")
        placed = trace.placement(trace.parse(self._shell("cat {}/trace*.json", scratch)))
        each_s, tight = max(min(first), 1e-3) / 1e3, timing["back_to_back"]
        warm_ups = int(min(timing["warm_up"]["runs"], timing["warm_up"]["most_s"] / each_s))
        runs = int(min(tight["runs"], max(FEWEST_RUNS, tight["most_s"] / each_s)))
        with task("Timing"):
            if plan.duration_s:
                printed, samples = run("timed.csv", plan.duration_s, "-m", "duration", "-t", math.ceil(plan.duration_s))
            else:
                printed, samples = run("timed.csv", (warm_ups + runs) * each_s, "-m", "times", "-r", warm_ups + runs)
        samples = samples[warm_ups:] or samples

        def figure(label: str) -> float:
            number = find(rf"^{label}: *([\d.e+-]+)", printed)
            if number is None:
                raise InputError(f"{PERF_TEST} did not report its {label.lower()}.", GET_PERF_TEST)
            return float(number)

        first_ms = figure("First inference time cost")
        kept = samples[:: math.ceil(len(samples) / MOST_SAMPLES)]
        return {
            "back_to_back": {"samples_ms": kept, "runs": len(samples), "cpu_s": None},
            "warm_ups": warm_ups + 1,
            "cold_start_ms": figure("Session creation time cost") * 1e3 + first_ms,
            "first_run_ms": first_ms,
            "peak_rss_bytes": int(figure("Peak working set size")),
            **placed,
        }


def _flags(model: ModelFile, target: Target) -> list[object]:
    provider = target.provider.removesuffix("ExecutionProvider").lower()
    options = [f"{key}|{value}" for key, value in target.provider_options.items()]
    if provider == "nnapi":  # it takes bare flags; without this one, it falls back to a CPU of its own
        options = ["NNAPI_FLAG_CPU_DISABLED", *target.provider_options]
    free = {name: size for spec in model.graph["inputs"] for name, size in spec["free"].items() if size != 1}
    sizes = [flag for name, size in free.items() for flag in ("-f", f"{name}:{size}")]
    return ["-e", provider, *(("-i", " ".join(options)) if options else ()), *sizes, "-I", "-Z"]
