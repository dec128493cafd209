"""Writes the files that `speed.py` times, about 2.5 GB. Those that exist are kept.

python benchmarks/speed_workloads.py FOLDER [SCALE]
"""

import collections
import importlib
import os
import pickle
import random
import string
import sys
from collections.abc import Callable
from pathlib import Path

import torch

FEATURES_MODULE = """\
class InputFeatures(object):
    def __init__(self, input_ids, attention_mask, label):
        self.input_ids = input_ids
        self.attention_mask = attention_mask
        self.label = label
"""
TOKENS, VOCABULARY = 128, range(1, 30_001)
LETTERS = string.ascii_lowercase + " " * 5


def state_dict(tensors: int, floats: int) -> dict[str, torch.Tensor]:
    return collections.OrderedDict(
        (f"layers.{number}.weight", torch.rand(floats)) for number in range(tensors)
    )


def write_weights(path: Path, size: int) -> None:
    torch.save(state_dict(300, size // 4 // 300), path)


def write_tensors(path: Path, count: int) -> None:
    torch.save(state_dict(count, 4), path)


def write_features(path: Path, count: int) -> None:
    features, vocabulary = importlib.import_module("features").InputFeatures, list(VOCABULARY)

    def one() -> object:
        used = random.randint(16, TOKENS)
        padding = [0] * (TOKENS - used)
        ids = random.choices(vocabulary, k=used)
        return features(ids + padding, [1] * used + padding, random.randrange(3))

    torch.save([one() for _ in range(count)], path)


def write_texts(path: Path, count: int) -> None:
    def phrase(length: int) -> str:
        return "".join(random.choices(LETTERS, k=length))

    texts = [
        {"id": f"doc-{number}", "title": phrase(16), "text": phrase(random.randint(20, 100))}
        for number in range(count)
    ]
    with path.open("wb") as stream:
        pickle.dump(texts, stream, protocol=4)


def write_folder(path: Path, count: int) -> None:
    path.mkdir(exist_ok=True)
    for number in range(count):
        torch.save(state_dict(10, 256), path / f"{number:05}.pt")


WORKLOADS: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "weights.pt": (write_weights, 2**30),
    "tenth-weights.pt": (write_weights, 2**30 // 10),
    "tensors.pt": (write_tensors, 20_000),
    "features.pt": (write_features, 100_000),
    "texts.pkl": (write_texts, 300_000),
    "folder": (write_folder, 1_000),
    "tenfold-tensors.pt": (write_tensors, 200_000),
    "tenfold-features.pt": (write_features, 1_000_000),
    "tenfold-texts.pkl": (write_texts, 3_000_000),
    "tenfold-folder": (write_folder, 10_000),
}


def main(folder: str, scale: str = "1") -> None:
    drafts = Path(folder, "drafts")  # so that an interrupted file is written again
    drafts.mkdir(parents=True, exist_ok=True)
    Path(folder, "features.py").write_text(FEATURES_MODULE)
    sys.path.insert(0, folder)
    for name, (write, amount) in WORKLOADS.items():
        if not Path(folder, name).exists():
            print(f"writing {name}", file=sys.stderr)
            random.seed(0)
            torch.manual_seed(0)
            write(drafts / name, max(1, int(amount * float(scale))))
            os.replace(drafts / name, Path(folder, name))
    drafts.rmdir()


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
