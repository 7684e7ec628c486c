"""The README's main command in an empty workspace, and asking again with other limits. Download GPT-2 first.

python benchmarks/recommend.py [--workspace EMPTY_FOLDER] [--again-only]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

TARGET_S, TARGET_F1, AGAIN_S = 600, 0.85, 2
OTHER_LIMITS = ("--max-size 64MB", "--optimize f1", "--min-f1 0.8 --optimize size", "--stride 500ms", "--max-ram 32MB")


def timed(workspace: str, options: str = "") -> tuple[float, dict]:
    command = [sys.executable, "-m", "stella_cli", "recommend", "--stride", "1s", "--workspace", workspace, "--json"]
    began = time.perf_counter()
    done = subprocess.run(
        [*command, *options.split()], stdout=subprocess.PIPE, stderr=subprocess.PIPE if options else None
    )
    if done.returncode not in (0, 3):
        sys.exit(done.stderr or done.returncode)
    return time.perf_counter() - began, json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", help="keep the results here, for `stella report`")
    parser.add_argument("--again-only", action="store_true", help="the workspace already holds the search")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = options.workspace or scratch
        if not options.again_only:
            seconds, answer = timed(workspace)
            print(f"stella recommend --stride 1s: {seconds:.0f} s (target {TARGET_S} s), {answer['title']}")
            print(f"  test macro F1 {answer['test']['macro_f1']:.3f} (target {TARGET_F1})", end="; ")
            print(f"validation {answer['validation']['macro_f1']:.3f}; p50 {answer['latency_ms']['p50']:.2f} ms")
            print(f"  {len(answer['first_stages'])} first stages; {len(answer['candidates'])} points finished")
        for limits in OTHER_LIMITS:
            seconds, answer = timed(workspace, limits)
            outcome = answer.get("title", "nothing fits")
            print(
                f"again, {limits}: {seconds:.2f} s (target {AGAIN_S} s), {answer['new_trials']} new trials; {outcome}"
            )


if __name__ == "__main__":
    main()
