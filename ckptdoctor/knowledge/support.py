"""Which releases go together. Source: the tags of the wheels on PyPI.

A row holds from its release until the next row.
"""

import functools

from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile

Minor = tuple[int, ...]
_PYTHONS: dict[str, dict[Minor, tuple[Minor, Minor]]] = {
    "torch": {
        (1, 0): ((2, 7), (3, 7)),
        (1, 4): ((2, 7), (3, 8)),
        (1, 6): ((3, 6), (3, 8)),
        (1, 7): ((3, 6), (3, 9)),
        (1, 10): ((3, 6), (3, 10)),
        (1, 11): ((3, 7), (3, 10)),
        (1, 13): ((3, 7), (3, 11)),
        (2, 0): ((3, 8), (3, 11)),
        (2, 2): ((3, 8), (3, 12)),
        (2, 5): ((3, 9), (3, 13)),
        (2, 9): ((3, 10), (3, 14)),
    },
    "numpy": {
        (1, 15): ((2, 7), (3, 7)),
        (1, 17): ((3, 6), (3, 8)),
        (1, 19): ((3, 6), (3, 9)),
        (1, 20): ((3, 7), (3, 9)),
        (1, 21): ((3, 7), (3, 10)),
        (1, 22): ((3, 8), (3, 10)),
        (1, 23): ((3, 8), (3, 11)),
        (1, 25): ((3, 9), (3, 11)),
        (1, 26): ((3, 9), (3, 12)),
        (2, 1): ((3, 10), (3, 13)),
        (2, 3): ((3, 11), (3, 14)),
        (2, 5): ((3, 12), (3, 14)),
    },
}
# Source: the release notes of torch 2.3, the first whose wheels are built against numpy 2.
FIRST_TORCH_FOR_NUMPY_2 = (2, 3)


@functools.cache
def pythons(release: Profile) -> tuple[Profile, ...]:
    """The Pythons that a release of torch or numpy was built for, oldest first."""
    rows = _PYTHONS[release.package]
    first, last = rows[max((minor for minor in rows if minor <= release.minor), default=min(rows))]
    return tuple(python for python in profile.releases("python") if first <= python.minor <= last)


@functools.cache
def numpys(torch: Profile, python: Profile) -> tuple[Profile, ...]:
    return tuple(
        numpy
        for numpy in profile.releases("numpy")
        if python.minor in (each.minor for each in pythons(numpy))
        if numpy.minor < (2,) or torch.minor >= FIRST_TORCH_FOR_NUMPY_2
    )
