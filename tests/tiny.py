"""Real architectures at a size that trains in a second or two."""

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from stella_cli.config.model import PROMPT
from stella_cli.data.prepare import Signature

WORDS = "walking running sitting standing jumping walk run sit stand fast slow left right up down class one two"

CONFIGS = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "initializer_range": 0.15},
    "opt": {
        "hidden_size": 64,
        "word_embed_proj_dim": 32,
        "ffn_dim": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    },
    **{
        family: {
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "initializer_range": 0.15,
        }
        for family in ("llama", "qwen2")
    },
}

PROFILE = """
[data]
path = '{data}'

[split]
validation_subjects = ['{validation}']
test_subjects = ['{test}']

[window]
length = "1s"
stride = "0.5s"

[model]
backbone = '{backbone}'
projector_width = 32
dropout = 0

[model.tower]
widths = [16, 16, 32]
depths = [0, 1, 0]
attention_blocks = 0
stem_stride = 4

[recipe.augmentation]
interference = 0

[recipe.tower]
min_steps = 60
max_steps = 60
batch_size = 32
learning_rate = 0.01

[recipe.align]
min_steps = 40
max_steps = 40
batch_size = 16
learning_rate = 0.01
"""


def write_llm(folder, family="gpt2", **settings):
    """A randomly initialised causal LM with a real byte-level BPE tokenizer, saved as Transformers saves one."""
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([f" {WORDS} {PROMPT}"] * 2, 420, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<|endoftext|>")
    special = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **special | CONFIGS.get(family, {}) | settings)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def signature(labels=("walking", "running", "sitting"), channels=6, samples=50):
    return Signature(
        labels=labels,
        channels=[f"c{i}" for i in range(channels)],
        units=[""] * channels,
        channel_mean=[0.0] * channels,
        channel_std=[1.0] * channels,
        rate_hz=50,
        window_samples=samples,
        devices=[[(0, 1, 2), (3, 4, 5)]] if channels == 6 else [],
    )
