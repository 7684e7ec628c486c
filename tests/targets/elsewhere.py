"""Runs bundles under another Python or processor. As a script, it needs only Python 3.8, NumPy and ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def scores_under(python, model_paths, windows, folder, **environment):
    """Each model's scores for `windows`, from the interpreter that the list `python` starts."""
    np.save(folder / "windows.npy", windows)
    command = [*python, __file__, folder, *model_paths]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": str(ROOT), **environment})
    return np.load(folder / "scores.npy")


def scores_here(model_paths, windows):
    from stella_cli.runtime.engines import open_engine

    engines = (open_engine(path, threads=1) for path in model_paths)
    return np.array([[engine.run({"window": window[None]})["scores"][0] for window in windows] for engine in engines])


if __name__ == "__main__":
    np.save(Path(sys.argv[1], "scores.npy"), scores_here(sys.argv[2:], np.load(Path(sys.argv[1], "windows.npy"))))
