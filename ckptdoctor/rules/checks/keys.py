"""Keys that load, and then don't fit the model."""

from collections.abc import Iterator

from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check

KEY_PREFIX = Rule(
    "key-prefix",
    Stage.USE,
    Verdict.LOADS,
    "every key of a state_dict has a wrapper's prefix",
    "`DataParallel` and `DistributedDataParallel` put `module.` before each key, and "
    "`torch.compile` puts `_orig_mod.`. A model without that wrapper finds none of its keys.",
    "Run `convert --strip-prefix PREFIX`. `diff` compares the keys of two files.",
    (r"(Missing|Unexpected) key\(s\) in state_dict",),
    is_note=True,
)


@check
def prefixes(case: Case) -> Iterator[Finding]:
    for path, prefix in case.facts.prefixes:
        yield KEY_PREFIX.finding(
            f"every key starts with '{prefix}', so only a model in the same wrapper takes them",
            key_path=path or None,
            flags=("--strip-prefix", prefix),
        )
