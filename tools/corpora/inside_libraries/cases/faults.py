"""Faults that users' folders have. Each function returns one that plants its fault in a folder."""

import json
import os
from pathlib import Path

import torch


def remove(*patterns):
    def plant(folder):
        for pattern in patterns:
            for file in Path(folder).glob(pattern):
                file.unlink()

    return plant


def change_config(**changes):
    def plant(folder):
        file = Path(folder, "config.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return plant


def change_weights(change):
    def plant(folder):
        [file] = [*Path(folder).glob("*.safetensors"), *Path(folder).glob("*model.bin")]
        if file.suffix == ".bin":
            torch.save(change(torch.load(file)), file)
            return
        from safetensors.torch import load_file, save_file

        weights = {key: value.clone() for key, value in load_file(file).items()}
        save_file(change(weights), file, {"format": "pt"})

    return plant


def prefix_keys(prefix):
    return change_weights(lambda weights: {prefix + key: weights[key] for key in weights})


def drop_keys(word):
    return change_weights(lambda weights: {key: weights[key] for key in weights if word not in key})


def empty_tensors():
    return change_weights(lambda weights: {key: torch.empty(0) for key in weights})


def stop_while_saving():
    """Leaves what a Trainer has written when it is killed while it saves the optimizer."""

    def plant(folder):
        file = Path(folder, "optimizer.pt")
        os.truncate(file, file.stat().st_size // 2)
        remove("scheduler.pt", "rng_state.pth", "trainer_state.json")(folder)

    return plant
