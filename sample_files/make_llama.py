"""Writes a tiny Llama with this interpreter's transformers, into a folder named after it."""

from pathlib import Path

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=16,
    hidden_size=8,
    intermediate_size=8,
    num_hidden_layers=1,
    num_attention_heads=2,
    rope_theta=500000.0,
    initializer_range=0.5,
)
torch.manual_seed(0)
release = transformers.__version__.partition(".")[0]
folder = Path(__file__).parent / f"transformers{release}" / "llama"
transformers.LlamaForCausalLM(config).save_pretrained(folder)
