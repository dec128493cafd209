"""Tensors that are put together from boxes, in slabs of every size."""

import itertools
import random

import pytest
import torch

from ckptdoctor.formats import chunks
from ckptdoctor.model.source import Memory


def spans(chance, size):
    cuts = sorted(chance.sample(range(1, size), min(size - 1, chance.randrange(3))))
    return list(itertools.pairwise([0, *cuts, size]))


@pytest.mark.parametrize("slab", [4, 100, 1 << 22])
def test_any_grid_gives_the_tensor(monkeypatch, slab):
    monkeypatch.setattr(chunks, "SLAB", slab)
    chance = random.Random(slab)
    for _ in range(60):
        shape = tuple(chance.choice([1, 2, 5, 40]) for _ in range(chance.randint(1, 3)))
        tensor = torch.arange(torch.Size(shape).numel(), dtype=torch.int32).reshape(shape)
        pieces = []
        for box in itertools.product(*(spans(chance, size) for size in shape)):
            part = tensor[tuple(itertools.starmap(slice, box))]
            offsets = tuple(start for start, _ in box)
            pieces.append((chunks.Box(offsets, tuple(part.shape)), Memory(part.numpy().tobytes())))
        chance.shuffle(pieces)
        assert chunks.assembled(pieces, shape, 4).read() == tensor.numpy().tobytes()
