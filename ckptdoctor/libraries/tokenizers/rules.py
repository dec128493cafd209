"""Whether a release of tokenizers reads a `tokenizer.json`, and splits text as its writer did.

tools/accuracy.py confirms each boundary on real installs.
"""

from collections.abc import Iterator

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, spelled
from ckptdoctor.libraries.tokenizers import LIBRARY
from ckptdoctor.libraries.tokenizers.edits import Respell
from ckptdoctor.libraries.tokenizers.read import Tokenizer, TokenizerRecord, Trait
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.library_files import READER_UNKNOWN, no_release
from ckptdoctor.rules.rule import Rule, Stage, check_record

TOKENIZER_TOO_NEW = Rule(
    "tokenizer-too-new",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this tokenizers can't read the tokenizer, or ignores one of its settings",
    "From 0.20 on, merges are stored as pairs, and from 0.19 on, Metaspace has other fields. An "
    "older reader fails on those, and passes over a setting that it doesn't know, so that it "
    "gives other tokens.",
    "`convert` respells merges and Metaspace. The rest needs the release that the finding names.",
    (r"data did not match any variant of untagged enum",),
)

OLDEST, NEWEST = (0, 13, 3), (0, 23)
REWRITTEN_IN = (1, 0)  # with other components; its tokens were not compared
# The first release that knows each, and what an older one does with it.
TRAITS_ADDED = {
    Trait.PAIRS: ((0, 20), Verdict.FAILS),
    Trait.NEW_METASPACE: ((0, 19), Verdict.FAILS),
    Trait.UNSPLIT: ((0, 19), Verdict.UNUSABLE),
    Trait.IGNORES_MERGES: ((0, 19, 1), Verdict.UNUSABLE),
    Trait.FIRST_WORD_ONLY: ((0, 15), Verdict.UNUSABLE),
    Trait.UNIGRAM_BYTES: ((0, 14), Verdict.UNUSABLE),
}
_RESPELLED = (Trait.PAIRS, Trait.NEW_METASPACE)


def _findings(tokenizer: Tokenizer, reader: Release) -> Iterator[Finding]:
    member = tokenizer.member or None
    for section, name in sorted(tokenizer.steps):
        added = intervals.library_table(LIBRARY, "from_source.txt").added(section).get(name)
        if added is None or (added > OLDEST and reader.numbers < added):
            is_sure = added or reader.numbers[:2] <= NEWEST
            yield TOKENIZER_TOO_NEW.finding(
                f"{reader} {'has no' if is_sure else 'may lack the'} {section} {name}",
                effect=Verdict.FAILS if is_sure else Verdict.UNKNOWN,
                member=member,
                advice=(f"use tokenizers>={spelled(added)}",) if added else (),
            )
    for trait, (added, effect) in TRAITS_ADDED.items():
        if trait in tokenizer.traits and reader.numbers < added:
            is_stuck = trait is Trait.PAIRS and Trait.UNJOINABLE in tokenizer.traits
            can_respell = trait in _RESPELLED and not is_stuck
            does = "can't read" if effect is Verdict.FAILS else "gives other tokens, as it ignores"
            is_model = trait is Trait.PAIRS
            yield TOKENIZER_TOO_NEW.finding(
                f"{reader} {does} {trait.value}",
                effect=effect,
                member=member,
                error_text="data did not match any variant of untagged enum ModelWrapper"
                if is_model
                else None,
                notes=(f"it can't be converted: it has {Trait.UNJOINABLE.value}",) * is_stuck,
                advice=(f"use tokenizers>={spelled(added)}",),
                fixes=(Respell(trait, tokenizer.member),) if can_respell else (),
            )
    if not OLDEST <= reader.numbers < REWRITTEN_IN:
        measured = f"{spelled(OLDEST)} to {spelled(NEWEST)}"
        yield READER_UNKNOWN.finding(f"{reader} was not measured; tokenizers {measured} were")


@check_record(TokenizerRecord)
def tokenizer(case: Case, record: TokenizerRecord) -> Iterator[Finding]:
    if record.tokenizer:
        reader = case.environment.release_of("tokenizers")
        yield from (
            _findings(record.tokenizer, reader) if reader else [no_release(case, "tokenizers")]
        )
