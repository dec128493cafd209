"""What a release makes of the keys inside `rope_scaling`. It only warns of those that it ignores.

Source: `_compute_yarn_parameters` in modeling_rope_utils.py of each minor release from 4.43 on.
"""

from collections.abc import Iterator
from typing import Any

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, Version, spelled
from ckptdoctor.libraries.transformers import CONFIG, LIBRARY, rotary
from ckptdoctor.libraries.transformers.meanings import MEANING_CHANGED
from ckptdoctor.libraries.transformers.settings import SETTING_IGNORED, Section
from ckptdoctor.model.findings import Evidence, Finding

LENGTH = "original_max_position_embeddings"
YARN_FROM, LENGTH_FROM, TRUNCATE_FROM, OWN_FACTOR_FROM = (4, 43), (4, 51), (4, 55), (4, 56)
NEWEST = rotary.FIRST_RELEASE


def _in_effect(scaling: dict[str, Any], given: dict[str, Any], version: Version) -> dict[str, Any]:
    """The values that a release computes with, for the keys on which releases differ."""
    found = {}
    if "rope_theta" in scaling and "rope_theta" in given and not given.get(rotary.NAME):
        found["rope_theta"] = (scaling if version >= NEWEST else given)["rope_theta"]
    if scaling.get("rope_type", scaling.get("type")) != "yarn":
        return found
    longest, length = given.get("max_position_embeddings"), scaling.get(LENGTH)
    found |= {LENGTH: longest, "factor": scaling.get("factor"), "mscale": None, "truncate": True}
    if version >= LENGTH_FROM and isinstance(length, int) and length:
        found[LENGTH] = length
        if version < OWN_FACTOR_FROM and isinstance(longest, int):
            found["factor"] = longest / length
    if version >= LENGTH_FROM and scaling.get("attention_factor") is None:
        if scaling.get("mscale") and scaling.get("mscale_all_dim"):
            found["mscale"] = scaling["mscale"]
    if version >= TRUNCATE_FROM:
        found["truncate"] = scaling.get("truncate", True)
    return found


def _applied_it(section: Section, writer: Version) -> bool:
    """Otherwise the scaling was added by hand, or read by the model's own code."""
    table, rows = intervals.library_table(LIBRARY), f"settings {section.model_type}"
    return writer >= NEWEST or (
        writer >= YARN_FROM and table.has_at(writer, rows, "rope_scaling") is True
    )


def findings(section: Section, writer: Version, reader: Release) -> Iterator[Finding]:
    name = rotary.NAME if section.given.get(rotary.NAME) else "rope_scaling"
    scaling = section.given.get(name)
    is_scaled = "rope_scaling" in section.rotary or rotary.NAME in section.rotary
    if not isinstance(scaling, dict) or not is_scaled or reader.numbers < YARN_FROM:
        return
    is_writer_known = _applied_it(section, writer)
    meant = _in_effect(scaling, section.given, writer if is_writer_known else NEWEST)
    taken = _in_effect(scaling, section.given, reader.numbers)
    for key in (key for key in meant if meant[key] != taken[key]):
        make = SETTING_IGNORED.finding if is_writer_known else SETTING_IGNORED.doubt
        message = f"{reader} ignores {key} in {section.spell(name)}"
        if is_writer_known and writer < reader.numbers:
            make = MEANING_CHANGED.finding
            message = f"{reader} and transformers {spelled(writer)}, which saved it, differ on "
            message += f"{key} in {section.spell(name)}"
        yield make(
            message,
            member=CONFIG,
            details=((key, f"{taken[key]} in place of {meant[key]}"),),
            advice=("use the release that the model was made for",),
            evidence=Evidence.TABLE,
        )
