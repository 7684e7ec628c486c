"""Other ways to compute the paper's function: 16 sensor tokens, the prompt, then every label's log-likelihood.

Each way is a function from a raw window to a label. All use the paper-size tower with random weights, which does not
change their speed.
"""

import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.models.backbone_source import locate_backbone
from stella_cli.models.classifier import SensorEncoder


class PaperModel:
    """Stock Transformers GPT-2 behind the paper's tower and projector."""

    def __init__(self, signature, device="cpu", dtype=torch.float32):
        spec = load_profile("paper").model
        self.folder = locate_backbone(spec.backbone, None).folder
        tokenizer = AutoTokenizer.from_pretrained(self.folder)
        self.llm = AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype).to(device).eval()
        self.tower = SensorEncoder(spec, signature).to(device).eval()
        self.projector = torch.nn.Sequential(
            torch.nn.Linear(self.tower.width, spec.projector_width),
            torch.nn.GELU(),
            torch.nn.Linear(spec.projector_width, self.llm.config.hidden_size),
        ).to(device)
        self.device, self.sensor_tokens = device, spec.token_count
        self.prompt = torch.tensor([tokenizer.encode(ModelSpec().prompt)], device=device)
        labels = [tokenizer.encode(f" {label}") for label in signature.labels]
        longest = max(map(len, labels))
        self.labels = torch.tensor([label + [0] * (longest - len(label)) for label in labels], device=device)
        self.real = torch.tensor([[i < len(label) for i in range(longest)] for label in labels], device=device)

    def context(self, window):
        sensor = self.projector(self.tower(torch.from_numpy(window).to(self.device))[0]).to(self.llm.dtype)
        return torch.cat([sensor, self.llm.get_input_embeddings()(self.prompt)], 1)

    def best_label(self, logits):
        """`logits` is [labels, label length, vocabulary]."""
        likelihood = logits.log_softmax(-1).gather(-1, self.labels[..., None])[..., 0]
        return int(((likelihood * self.real).sum(1) / self.real.sum(1)).argmax())

    @torch.inference_mode()
    def row_per_label(self, window):
        """The paper's way."""
        context = self.context(window).expand(len(self.labels), -1, -1)
        rows = torch.cat([context, self.llm.get_input_embeddings()(self.labels)], 1)
        return self.best_label(self.llm(inputs_embeds=rows, use_cache=False).logits[:, context.shape[1] - 1 : -1])

    @torch.inference_mode()
    def shared_cache(self, window):
        first = self.llm(inputs_embeds=self.context(window), use_cache=True, logits_to_keep=1)
        cache = first.past_key_values
        cache.batch_repeat_interleave(len(self.labels))
        rest = self.llm(self.labels[:, :-1], past_key_values=cache).logits
        return self.best_label(torch.cat([first.logits.expand(len(self.labels), -1, -1), rest], 1))


def build_optimum_files(model_folder, folder):
    """Optimum's int8 exports, made in an environment of its own because it needs an older Transformers."""
    if not (folder / "done").exists():
        python = folder / "environment" / "bin" / "python"
        if not python.exists():
            venv.create(folder / "environment", with_pip=True)
        # The same torch as here, so that a machine with no GPU is not sent a CUDA build.
        torch_version = torch.__version__.partition("+")[0]
        install = [python, "-m", "pip", "install", "--quiet", f"torch=={torch_version}", "optimum-onnx[onnxruntime]"]
        subprocess.run(install, check=True, stdout=sys.stderr)
        script = Path(__file__).with_name("optimum_export.py")
        subprocess.run([python, script, model_folder, folder], check=True, stdout=sys.stderr)
        (folder / "done").touch()
    return {path.parent.name: path for path in sorted(folder.glob("int8-*/*.onnx"))}


class OptimumPeer:
    """Optimum's int8 file with its key-value cache, driven straight through ONNX Runtime to spare it the wrapper.

    That file takes token ids, not embeddings. Ids stand in for the sensor tokens, and the tower is left out
    altogether, so the figure flatters the peer.
    """

    def __init__(self, path, paper, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contender
        self.session = onnxruntime.InferenceSession(path, options)
        self.cache_names = [i.name for i in self.session.get_inputs() if i.name.startswith("past")]
        self.outputs = ["logits", *(name.replace("past_key_values", "present") for name in self.cache_names)]
        self.context = np.concatenate([np.arange(paper.sensor_tokens)[None], paper.prompt.numpy()], 1)
        self.labels, self.real = paper.labels.numpy(), paper.real.numpy()
        self.longer = np.flatnonzero(self.real[:, 1])  # a one-token label needs no second pass
        config = paper.llm.config
        self.empty = np.zeros((1, config.n_head, 0, config.n_embd // config.n_head), np.float32)

    def __call__(self, window):
        logits, *cache = self._run(self.context, [self.empty] * len(self.cache_names), self.outputs)
        likelihood = np.zeros(self.labels.shape, np.float32)
        likelihood[:, 0] = _log_softmax(logits[0, -1])[self.labels[:, 0]]
        labels = self.labels[self.longer]
        (logits,) = self._run(labels[:, :-1], [part.repeat(len(labels), 0) for part in cache], ["logits"])
        likelihood[self.longer, 1:] = np.take_along_axis(_log_softmax(logits), labels[:, 1:, None], -1)[..., 0]
        return int(((likelihood * self.real).sum(1) / self.real.sum(1)).argmax())

    def _run(self, ids, cache, outputs):
        past = cache[0].shape[2]
        feed = {
            "input_ids": ids,
            "attention_mask": np.ones((len(ids), past + ids.shape[1]), np.int64),
            "position_ids": np.tile(np.arange(past, past + ids.shape[1]), (len(ids), 1)),
        }
        return self.session.run(outputs, feed | dict(zip(self.cache_names, cache, strict=True)))


def _log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
