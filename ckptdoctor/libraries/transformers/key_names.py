"""Weights that the files hold under other keys than the model looks for."""

from collections.abc import Collection

Pairs = list[tuple[str, str]]  # a stored key, and the one that is looked for
# torch's two ways to store a weight norm's length and direction.
WEIGHT_NORM = (
    (".weight_g", ".parametrizations.weight.original0"),
    (".weight_v", ".parametrizations.weight.original1"),
)


def _of_weight_norms(stored: Collection[str], missing: Collection[str]) -> Pairs:
    found = []
    for key in stored:
        for old, new in (*WEIGHT_NORM, *(pair[::-1] for pair in WEIGHT_NORM)):
            renamed = key.removesuffix(old) + new
            if key.endswith(old) and any(renamed.endswith(each) for each in missing):
                found.append((key, renamed))
    return found


def _by_first_step(stored: Collection[str], missing: Collection[str]) -> Pairs:
    """Release 5 saves some models without an outer module, and other programs add one."""
    lacking, extra = ({key.partition(".")[0] for key in keys} for keys in (missing, stored))
    if len(lacking) == 1 and {key.partition(".")[2] for key in missing} == set(stored):
        return [(key.partition(".")[2], key) for key in missing]
    if len(extra) == 1 and {key.partition(".")[2] for key in stored} >= set(missing):
        return [(key, key.partition(".")[2]) for key in stored]
    return []


def renames(stored: Collection[str], missing: Collection[str]) -> Pairs:
    """Empty unless they supply all that is missing."""
    norms = _of_weight_norms(stored, missing)
    if len(norms) == len(missing):
        return norms
    return _by_first_step(stored, missing)
