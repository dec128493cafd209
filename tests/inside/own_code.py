"""Classes of a user's own, which every interpreter in the tests can import."""

import collections
import enum

import torch

Window = collections.namedtuple("Window", "first last")


class Split(enum.Enum):
    TRAIN = "train"


class Config:
    class Optimizer:
        def __init__(self):
            self.betas = (0.9, 0.99)

    def __init__(self, **settings):
        vars(self).update(settings)


class Table(dict):
    pass


class Marked(torch.Tensor):
    pass


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
        self.register_buffer("scale", torch.full((2,), 1.5))

    def forward(self, x):
        return self.layer(x) * self.scale
