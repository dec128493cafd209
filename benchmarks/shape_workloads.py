"""Caches of irregular shape, as people have them. Writes one, for `shapes.py`.

python benchmarks/shape_workloads.py NAME PATH [SCALE]
"""

import collections
import dataclasses
import pickle
import sys
from collections.abc import Callable
from random import choice, choices, getrandbits, randbytes, randint, random, seed
from typing import Any, NamedTuple

WORDS = [f"w{number}" for number in range(30_000)]


class Edge(NamedTuple):
    source: int
    target: int
    weight: float


@dataclasses.dataclass
class Example:
    name: str
    tokens: list[str]
    label: int | None


def sentence() -> list[str]:
    return choices(WORDS, k=randint(5, 40))


def annotation(number: int) -> dict[str, Any]:
    boxes = [
        {"at": [random() for _ in range(4)], "kind": choice(WORDS[:9])}
        for _ in range(randint(0, 6))
    ]
    return {"id": number, "file": f"{number}.jpg", "boxes": boxes}


def tree(depth: int) -> Any:
    return [randint(0, 99), {"next": tree(depth - 1), "word": choice(WORDS)}] if depth else None


def shared(numbers: range) -> list[dict[str, Any]]:
    authors = [{"name": f"a{number}", "tags": [number]} for number in numbers[::10]]
    return [{"id": number, "author": choice(authors)} for number in numbers]


def arrays(numbers: range) -> list[Any]:
    import numpy

    return [numpy.ones(randint(3, 30), "f4") for _ in numbers]


def embeddings(numbers: range) -> dict[str, Any]:
    import numpy

    return {f"doc-{number}": numpy.ones(384, "f4") for number in numbers}


def scalars(numbers: range) -> list[Any]:
    import numpy

    return list(numpy.arange(len(numbers), dtype="f4"))


def tensors(numbers: range) -> list[Any]:
    import torch

    return [{"x": torch.ones(randint(3, 30)), "words": sentence()} for _ in numbers]


# The number of records, and what makes the value from a range of that length.
SHAPES: dict[str, tuple[int, Callable[[range], Any]]] = {
    "sentences": (500_000, lambda numbers: [sentence() for _ in numbers]),
    "annotations": (200_000, lambda numbers: [annotation(n) for n in numbers]),
    "vocabulary": (1_000_000, lambda numbers: {n: f"w{n}" for n in numbers}),
    "pairs": (1_000_000, lambda numbers: {(n % 9999, n // 7): random() for n in numbers}),
    "tuples": (2_000_000, lambda numbers: [(n, f"text {n}", random()) for n in numbers]),
    "names": (2_000_000, lambda numbers: [f"größe 尺寸 {n}" for n in numbers]),
    "documents": (
        100_000,
        lambda numbers: [{"id": n, "text": "é text" * randint(20, 900)} for n in numbers],
    ),
    "paragraphs": (500_000, lambda numbers: [f"{n} words" * randint(10, 150) for n in numbers]),
    "bytes": (200_000, lambda numbers: [randbytes(randint(10, 1000)) for _ in numbers]),
    "hashes": (1_000_000, lambda numbers: [getrandbits(128) for _ in numbers]),
    "sets": (200_000, lambda numbers: {n: set(sentence()) for n in numbers}),
    "shared": (1_000_000, shared),
    "trees": (30_000, lambda numbers: [tree(randint(1, 40)) for _ in numbers]),
    "tables": (
        1_000,
        lambda numbers: {n: {word: random() for word in choices(WORDS, k=900)} for n in numbers},
    ),
    "counters": (100_000, lambda numbers: [collections.Counter(sentence()) for _ in numbers]),
    "index": (
        300_000,
        lambda numbers: collections.defaultdict(
            list, {f"k{n}": [randint(0, n) for _ in range(randint(1, 20))] for n in numbers}
        ),
    ),
    "namedtuples": (500_000, lambda numbers: [Edge(n, n // 3, random()) for n in numbers]),
    "dataclasses": (
        300_000,
        lambda numbers: [Example(f"e{n}", sentence(), choice([None, 1])) for n in numbers],
    ),
    "arrays": (300_000, arrays),
    "embeddings": (200_000, embeddings),
    "scalars": (1_000_000, scalars),
    "tensors": (50_000, tensors),
}


def write(name: str, path: str, scale: str = "1") -> None:
    """A path ends in `.pt` for `torch.save`, or in the protocol for `pickle.dump`, as in `.4`."""
    seed(0)
    count, make = SHAPES[name]
    value = make(range(int(count * float(scale))))
    if path.endswith(".pt"):
        import torch

        torch.save(value, path)
        return
    with open(path, "wb") as stream:
        pickle.dump(value, stream, int(path[-1]))


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    import shape_workloads  # so that the pickle names the classes by this module

    shape_workloads.write(*sys.argv[1:])
