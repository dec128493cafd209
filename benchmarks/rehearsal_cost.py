"""Times the verdict on a Llama of 70 billion weights against the import of its library.

    python benchmarks/rehearsal_cost.py PYTHON      an interpreter with transformers and torch

The weights are sparse files, which take no room. It needs a POSIX system.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

from speed_timing import compare

WIDTH, INNER, HEAD_WIDTH, WORDS, LAYERS, SHARDS = 8192, 28672, 1024, 128256, 80, 30
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "vocab_size": WORDS,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
    "torch_dtype": "bfloat16",
}
LAYER = {
    "input_layernorm": [WIDTH],
    "post_attention_layernorm": [WIDTH],
    "self_attn.q_proj": [WIDTH, WIDTH],
    "self_attn.k_proj": [HEAD_WIDTH, WIDTH],
    "self_attn.v_proj": [HEAD_WIDTH, WIDTH],
    "self_attn.o_proj": [WIDTH, WIDTH],
    "mlp.gate_proj": [INNER, WIDTH],
    "mlp.up_proj": [INNER, WIDTH],
    "mlp.down_proj": [WIDTH, INNER],
}
# transformers imports its models lazily, so the bare import loads nothing that a load needs.
IMPORT = "from transformers import LlamaForCausalLM"
# Each run gets an empty cache.
FIRST = 'CKPTDOCTOR_CACHE=$(mktemp -d -p .) exec "$@"'


def shapes():
    found = {"model.embed_tokens": [WORDS, WIDTH], "model.norm": [WIDTH], "lm_head": [WORDS, WIDTH]}
    for layer in range(LAYERS):
        for name, shape in LAYER.items():
            found[f"model.layers.{layer}.{name}"] = shape
    return {f"{name}.weight": shape for name, shape in found.items()}


def write_shard(path, tensors):
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for key, shape in tensors:
        end = size + 2 * math.prod(shape)
        header[key], size = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}, end
    text = json.dumps(header).encode()
    with path.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.truncate(8 + len(text) + size)
    return size


def write_model(folder):
    folder.mkdir()
    tensors, homes, total = list(shapes().items()), {}, 0
    for number in range(SHARDS):
        name, own = f"model-{number + 1:05}-of-{SHARDS:05}.safetensors", tensors[number::SHARDS]
        total += write_shard(folder / name, own)
        homes |= {key: name for key, _ in own}
    index = {"metadata": {"total_size": total}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(CONFIG))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    python = str(Path(arguments.python).absolute())
    ours = [sys.executable, "-m", "ckptdoctor", "inspect", "model", "--python", python]
    commands = {
        "the import": [python, "-c", IMPORT],
        "the first time": ["sh", "-c", FIRST, "sh", *ours],
        "afterwards": ["env", "CKPTDOCTOR_CACHE=kept", *ours],
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch, "model"))
        compare({"fill": commands["afterwards"]}, Path(scratch), [], 1)
        costs = compare(commands, Path(scratch), [], arguments.rounds)
    print("| | Seconds | Ratio | Peak MB |\n|---|---|---|---|")
    for name, cost in costs.items():
        ratio = cost.wall / costs["the import"].wall
        print(f"| {name} | {cost.wall:.2f} | {ratio:.2f} | {cost.megabytes:.0f} |")


if __name__ == "__main__":
    main()
