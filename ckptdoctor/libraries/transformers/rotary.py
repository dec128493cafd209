"""`rope_parameters` of transformers 5, and the settings that release 4 has in its place.

Source: `convert_rope_params_to_dict` in modeling_rope_utils.py and in the configs of release 5.
"""

import json
from collections.abc import Iterator
from typing import Any

from ckptdoctor.knowledge.versions import Release, Version
from ckptdoctor.libraries.transformers.settings import FULL, SLIDING, Section, ignored_finding
from ckptdoctor.model.findings import Finding, Verdict

NAME, FIRST_RELEASE = "rope_parameters", (5,)
USUAL_THETA = 10_000
THETA_NAMES = ("rope_theta", "rotary_emb_base", "global_rope_theta")
LOCAL_THETA_NAMES = ("rope_local_base_freq", "local_rope_theta")
FRACTION_NAMES = ("partial_rotary_factor", "rotary_pct")
# The names under which a release may read a value, the value, and what holds without such a name.
Wanted = tuple[tuple[str, ...], object, object]


def old_scaling(parameters: dict[str, Any], given: dict[str, Any]) -> dict[str, Any] | None:
    """Many architectures of release 4 take only `type`, and no key beyond those that it needs."""
    others = ("rope_theta", "partial_rotary_factor", "rope_type", "type")
    scaling = {key: value for key, value in parameters.items() if key not in others}
    kind = parameters.get("rope_type", parameters.get("type", "default"))
    if kind == "default" and not scaling:
        return None
    length = "original_max_position_embeddings"
    if kind == "longrope" and length in given and scaling.get(length) == given[length]:
        del scaling[length]
    has_old_name = kind in ("linear", "dynamic", "longrope") or "type" in parameters
    return {"type" if has_old_name else "rope_type": kind, **scaling}


def in_old_spelling(parameters: dict[str, Any], given: dict[str, Any]) -> list[Wanted] | None:
    """None if release 4 has no way to say the same."""
    local: list[Wanted] = []
    if any(isinstance(value, dict) for value in parameters.values()):
        full, sliding = parameters.get(FULL), parameters.get(SLIDING, parameters.get(FULL))
        if not (isinstance(full, dict) and isinstance(sliding, dict)):
            return None
        if old_scaling(sliding, given) or not parameters.keys() <= {FULL, SLIDING}:
            return None
        local = [(LOCAL_THETA_NAMES, sliding.get("rope_theta"), full.get("rope_theta"))]
        parameters = full
    wanted: list[Wanted] = [(("rope_scaling",), old_scaling(parameters, given), None), *local]
    if "rope_theta" in parameters:
        wanted.append((THETA_NAMES, parameters["rope_theta"], USUAL_THETA))
    if "partial_rotary_factor" in parameters:
        wanted.append((FRACTION_NAMES, parameters["partial_rotary_factor"], 1))
    return wanted


def _in_effect(section: Section, name: str) -> object:
    if name != "rope_scaling":
        return section.rotary[name]
    scaling = section.given.get(name)
    return old_scaling(scaling, section.given) if isinstance(scaling, dict) else None


def _contradicted(section: Section, wanted: list[Wanted]) -> list[str]:
    """The old spellings that the config has too, with other values."""
    found = []
    for names, value, _ in wanted:
        for name in names:
            own = _in_effect(section, name) if name == "rope_scaling" else section.given.get(name)
            if own is not None and own != value:
                found.append(name)
    return found


def findings(section: Section, writer: Version, reader: Release) -> Iterator[Finding]:
    parameters, is_new = section.given.get(NAME), reader.numbers >= FIRST_RELEASE
    if not isinstance(parameters, dict) or not parameters:
        return
    wanted, upgrade = in_old_spelling(parameters, section.given), ("use transformers>=5",)
    if wanted is None:
        if not is_new:
            yield ignored_finding(section, NAME, reader, effect=Verdict.UNKNOWN, advice=upgrade)
        return
    if contradicted := _contradicted(section, wanted):
        # Release 4 keeps the new spelling when it saves a model that it trained without it.
        if is_new != (writer >= FIRST_RELEASE):
            name = contradicted[0] if is_new else NAME
            advice = (f"make {contradicted[0]} and {NAME} agree, as the model was trained",)
            yield ignored_finding(section, name, reader, effect=Verdict.UNKNOWN, advice=advice)
        return
    fixes, details, lacking = [], [], []
    for names, value, usual in () if is_new else wanted:
        known = [name for name in names if name in section.rotary]
        if not known and value != usual:
            lacking.append(names[0])
        for name in known:
            if (own := _in_effect(section, name)) != value:
                fixes.append(section.respell(name, value))
                details.append((name, f"{json.dumps(own)} in place of {json.dumps(value)}"))
    if lacking:
        is_sure = fixes or "rope_scaling" in lacking
        effect = Verdict.UNUSABLE if is_sure else Verdict.UNKNOWN
        note = f"for {section.model_type}, it has no {lacking[0]} either"
        yield ignored_finding(section, NAME, reader, effect=effect, notes=(note,), advice=upgrade)
    elif fixes:
        yield ignored_finding(
            section, NAME, reader, details=tuple(details), fixes=tuple(fixes), advice=upgrade
        )
