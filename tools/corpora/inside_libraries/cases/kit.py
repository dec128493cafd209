"""What the cases share: their list, fixed weights and inputs, and the numbers that are compared."""

import os
import zlib
from typing import Callable, NamedTuple, Optional

import numpy as np
import torch

CASES = {}
IDS = torch.arange(3, 27).reshape(1, 24)


class Case(NamedTuple):
    family: str
    needs: list  # the modules that a stack must have
    save: Callable
    use: Callable  # loads a path, and returns numbers that it computes with it
    flags: list  # ckptdoctor's for that call; `--trusted` stands for `weights_only=False`
    fault: Optional[Callable]

    def make(self, path):
        """The expected numbers are the writer's own, on trust and before any fault is planted."""
        self.save(path)
        os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
        expected = self.use(path)
        if self.fault:
            self.fault(path)
        return {"family": self.family, "flags": self.flags, "expected": expected}


def add(name, family, needs, save, use, flags="", fault=None):
    CASES[name] = Case(family, needs.split(), save, use, flags.split(), fault)


def fixed(model, only=""):
    """Gives the weights a few large values, which depend on their names alone and compress well."""
    for name, weight in model.named_parameters():
        if only in name and weight.is_floating_point():
            random = np.random.RandomState(zlib.crc32(name.encode()))
            drawn = random.randint(-2, 3, min(weight.numel(), 4093))
            values = torch.tensor(np.resize(drawn, weight.numel())).reshape(weight.shape)
            fan_in = weight[0].numel() if weight.dim() > 1 else 64
            is_scale = weight.dim() == 1 and "bias" not in name
            weight.data.copy_(values / 2 ** (fan_in.bit_length() // 2) + is_scale)
    return model.eval()


def wave(*shape):
    return torch.sin(torch.arange(int(np.prod(shape))) * 0.37).reshape(shape)


def numbers(output):
    """32 values from all over the first tensor of an output."""
    while not torch.is_tensor(output):
        output = output[0]
    flat = output.detach().double().flatten()
    return flat[torch.linspace(0, len(flat) - 1, 32).long()].tolist()
