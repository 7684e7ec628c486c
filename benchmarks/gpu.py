"""Raw window to label on a CUDA GPU: stella's CUDA graph against the paper's way on the same card, in one run.

    python benchmarks/gpu.py [--device cuda]

Both have the shapes of `usc-had-5s` and untrained towers, so no recordings are needed. `--device cpu` tries the script.
"""

import argparse

import numpy as np
import torch
from baselines import PaperModel
from speed import median_ms

from stella_cli.compiling.pytorch_engine import PyTorchEngine
from stella_cli.compiling.untrained import Untrained, random_model
from stella_cli.config.profile import load_profile
from stella_cli.reports.terminal import line, table
from stella_cli.runtime.errors import InputError
from stella_cli.training.hardware import choose_device
from stella_cli.workspace import Workspace

PAPERS_WAY = "The paper's way, fp32"


def labeller(engine):
    return lambda window: int(engine.run({"window": window})["scores"].argmax())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    try:
        device = choose_device(parser.parse_args().device)
    except InputError as error:
        parser.error(error.cause)
    profile = load_profile("usc-had-5s")
    signature = Untrained(Workspace.open(), profile).signature
    shape = len(signature.channels), signature.window_samples
    precisions = {"fp32": torch.float32} | ({"fp16": torch.float16} if device.type == "cuda" else {})
    contenders, engines = {}, {}
    for name, dtype in precisions.items():
        contenders[f"The paper's way, {name}"] = PaperModel(signature, device, dtype).row_per_label
        for layout in ("paper", "prefix"):
            # The real tokenizer, since the number of rows depends on how it splits the labels.
            model = random_model(profile.changed({"model.layout": layout}).model, signature)
            engines[f"stella {layout} layout, {name}"] = PyTorchEngine(model, shape, device, name == "fp16")
    contenders |= {name: labeller(engine) for name, engine in engines.items()}
    p50 = median_ms(contenders, np.random.default_rng(0).normal(size=(16, *shape)).astype(np.float32))

    on_gpu = {name: f"{np.median(engine.device_ms):.3f}" for name, engine in engines.items() if engine.device_ms}
    rows = [[name, f"{ms:.3f}", on_gpu.get(name, ""), f"{p50[PAPERS_WAY] / ms:.1f}"] for name, ms in p50.items()]
    runtime = next(iter(engines.values())).runtime
    table(f"Measured with {runtime}", ["", "p50 ms", "between CUDA events", "x paper"], rows)
    line("Targets on a GPU: the prefix layout within 1 ms, and 10 x the paper's way.")


if __name__ == "__main__":
    main()
