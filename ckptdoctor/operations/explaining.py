"""From a code or an error's text to the rules that it may stand for."""

import re

from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Rule

LONGEST_TEXT = 200_000  # the end of a longer log is where its error is
LONGEST_LINE = 2_000


def all_rules() -> list[Rule]:
    return sorted(registry.rules().values(), key=lambda rule: (rule.stage, rule.code))


def causes(text: str) -> list[Rule]:
    """The rules whose symptoms are in the text, those that match most of it first."""
    if rule := registry.rules().get(text.strip()):
        return [rule]
    text = "\n".join(line[:LONGEST_LINE] for line in text[-LONGEST_TEXT:].splitlines())

    def strength(rule: Rule) -> int:
        found = (re.search(symptom, text, re.MULTILINE) for symptom in rule.symptoms)
        return max((len(match[0]) for match in found if match), default=0)

    return sorted(filter(strength, all_rules()), key=strength, reverse=True)
