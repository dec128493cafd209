"""Weights that the files hold under other keys than the model looks for."""

import re
from collections.abc import Collection

Pairs = list[tuple[str, str]]  # a stored key, and the one that is looked for
# torch's two ways to store a weight norm's length and direction.
WEIGHT_NORM = (
    (".weight_g", ".parametrizations.weight.original0"),
    (".weight_v", ".parametrizations.weight.original1"),
)
# Releases differ in whether they store these. They are computed, or used only in training.
NO_WEIGHT = re.compile(
    r"(.*\.)?(position_ids|token_type_ids|inv_freq|masked_bias|causal_mask|num_batches_tracked"
    r"|(attn|attention)\.bias|masked_spec_embed|relative_position_index|_extra_state)"
)


def _of_weight_norms(stored: Collection[str], missing: Collection[str]) -> Pairs:
    found = []
    for key in stored:
        for old, new in (*WEIGHT_NORM, *(pair[::-1] for pair in WEIGHT_NORM)):
            renamed = key.removesuffix(old) + new
            if key.endswith(old) and any(renamed.endswith(each) for each in missing):
                found.append((key, renamed))
    return found


def _with_step(stored: Collection[str], missing: Collection[str], place: int) -> Pairs:
    """Release 5 saves some models without a module that only holds another.

    The library may have renamed the start of the keys, so they are matched from the step before.
    """
    start = min(missing).split(".")[: place + 1]
    prefix, before = ".".join(start) + ".", "".join(f"{step}." for step in start[-2:-1])
    found = []
    for key in missing:
        rest = key.removeprefix(prefix)
        ending = before + rest
        matches = [each for each in stored if each == ending or each.endswith(f".{ending}")]
        if rest == key or len(matches) != 1 or (not before and matches != [rest]):
            return []
        found.append((matches[0], f"{matches[0].removesuffix(rest)}{start[-1]}.{rest}"))
    return found


def _without_first_step(stored: Collection[str], missing: Collection[str]) -> Pairs:
    """Another program may save the model as a part of its own."""
    pairs = [(key, key.partition(".")[2]) for key in stored]
    has_one_start = len({key.partition(".")[0] for key in stored}) == 1
    supplied = {new for _, new in pairs}
    # Where no key starts with the base model's prefix, the library lists the missing without it.
    supplied |= {key.partition(".")[2] for key in supplied}
    return pairs if has_one_start and supplied >= set(missing) else []


def renames(stored: Collection[str], missing: Collection[str], unused: Collection[str]) -> Pairs:
    """Empty unless they supply all that is missing, from weights that have no other use."""
    if not missing or len(unused) < len(missing):
        return []
    norms = _of_weight_norms(stored, missing)
    if len(norms) == len(missing):
        return norms
    steps = min(missing).split(".")
    for place in range(len(steps) - 1):
        shorter = {
            ".".join(key.split(".")[:place] + key.split(".")[place + 1 :]) for key in missing
        }
        if shorter <= set(unused) and (pairs := _with_step(stored, missing, place)):
            return pairs
    return _without_first_step(stored, missing)
