"""Whether a release of spaCy loads a pipeline or a DocBin, and what it makes of a project's lock.

Sources: `load_meta` in spacy/util.py, and `check_rerun` in spaCy's and in weasel's cli/run.py.
"""

import os
import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ckptdoctor.environments.resolver import Resolver, UserCode
from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, numbers
from ckptdoctor.libraries.common.source_files import source_text
from ckptdoctor.libraries.spacy import LIBRARY, registered_names
from ckptdoctor.libraries.spacy.read import Function, PipelineRecord
from ckptdoctor.libraries.spacy.single_files import DocBinRecord, LockRecord
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.library_files import (
    PART_MISSING,
    READER_UNKNOWN,
    no_release,
)
from ckptdoctor.rules.rule import Rule, Stage, check_record, unrelated_error
from ckptdoctor.runtime import wording

SPACY_RANGE = Rule(
    "spacy-range",
    Stage.CONTAINER,
    Verdict.LOADS,
    "the pipeline was made for another minor release of spaCy",
    "`meta.json` holds a range of versions, and outside it spaCy warns (W095) and goes on. Saving "
    "again keeps the old range. A pipeline from a later release may also use settings that an "
    "earlier one rejects, so its verdict there is `unknown`.",
    "Compare the scores on your own data, and retrain if they differ. Converting doesn't help.",
    (r"\[W095\]|was trained with spaCy v", r"\[W031\]"),
)
SPACY_MAJOR = Rule(
    "spacy-major",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the file is from another major release of spaCy",
    "A pipeline of spaCy 2 has no `config.cfg`, and its weights belong to other models than "
    "those of spaCy 3. Neither release loads the other's.",
    "Download the pipeline that was made for your spaCy, or retrain.",
    (r"\[E053\] Could not read config",),
)
REQUIREMENT_MISSING = Rule(
    "requirement-missing",
    Stage.NAMES,
    Verdict.LOADS,
    "the pipeline lists a package that the environment lacks",
    "`spacy.load` doesn't check the requirements in `meta.json`. It fails only where the "
    "package provides a function, or where a tokenizer or lemmatizer imports it.",
    "Install the requirement.",
)
FUNCTION_MISSING = Rule(
    "function-missing",
    Stage.NAMES,
    Verdict.FAILS,
    "nothing registers a function that the pipeline names",
    "`config.cfg` names components and functions, which spaCy, a plug-in or your own code must "
    "have registered before the load.",
    "Install the plug-in, or import your code first. `--path` and `--script` say where it is.",
    (r"\[E893\] Could not find function", r"\[E002\] Can't find factory", r"\[E048\]"),
)
LOCK_OUTDATED = Rule(
    "lock-outdated",
    Stage.USE,
    Verdict.LOADS,
    "steps of the project will run again",
    "Up to 3.6, spaCy reruns a step whose entry in `project.lock` is from another minor release. "
    "From 3.7 on it writes no release there, and reruns an entry that has one, once, and "
    "without saying why.",
    "Nothing is damaged. Let the steps run, or use the release that wrote the lock.",
    (r"spaCy minor version changed",),
)

TRAINING_MEMORY = unrelated_error(
    "training-memory",
    Verdict.FAILS,
    (
        "spaCy ran out of memory while it trained",
        "The allocation failed in training, not in a load, so converting the pipeline or the "
        "data won't help. It has been put down to long candidate spans.",
        "Lower the batch size, the length of the documents, or the sizes that the suggester of "
        "`spancat` proposes.",
    ),
    r"MemoryError: Error assigning \w+ bytes",
)
CONFIG_FROM, WEASEL_FROM, NEWEST_MAJOR = (3, 0), (3, 7), 3
SPACYS_OWN = {"spacy", "spacy-legacy", "spacy-loggers"}
# What the code under spacy/lang/ imports while a pipeline is built.
TOKENIZER_NEEDS = {
    "spacy.ja.JapaneseTokenizer": "sudachipy",
    "spacy.ko.KoreanTokenizer": "natto-py",
    "spacy.th.ThaiTokenizer": "pythainlp",
}
IMPORTED_BY_LANGUAGES = ("sudachi", "natto", "pythainlp", "pyvi", "pymorphy", "jieba", "spacy-pku")


def _admits(specifier: str, version: str) -> bool:
    try:
        exact = "==" if specifier[:1].isdigit() else ""
        return SpecifierSet(exact + specifier).contains(version, prereleases=True)
    except ValueError:
        return False


def _made_for(record: PipelineRecord) -> tuple[int, ...]:
    lowest = re.search(r"(?:^|,)\s*(?:>=?|==|~=)?\s*(\d[\d.]*)", record.spacy_range or "")
    return numbers(lowest[1])[:2] if lowest else ()


def _versions(record: PipelineRecord, reader: Release) -> Iterator[Finding]:
    made_for, wanted = _made_for(record), record.spacy_range
    advice = (f"use spacy{wanted}",) if wanted and not wanted[0].isdigit() else ()
    if not record.has_config and made_for >= CONFIG_FROM:
        yield PART_MISSING.finding("config.cfg is missing", member="config.cfg")
    elif record.has_config != (reader.numbers >= CONFIG_FROM):
        yield SPACY_MAJOR.finding(
            f"{reader} can't load a pipeline of spaCy {3 if record.has_config else 2}",
            error_text=None if record.has_config else "[E053] Could not read config file",
            advice=(SPACY_MAJOR.cure,),
        )
    elif not record.has_config:
        if made_for != reader.numbers[:2]:
            message = f"the pipeline was made for spaCy {wanted or 2}, and this is {reader.version}"
            yield SPACY_RANGE.finding(message, effect=Verdict.UNKNOWN)
    elif wanted and not _admits(wanted, reader.version):
        is_later = made_for > reader.numbers[:2]
        yield SPACY_RANGE.finding(
            f"the pipeline was made for spaCy {wanted}, so {reader} warns (W095)",
            effect=Verdict.UNKNOWN if is_later else Verdict.LOADS,
            notes=("an earlier release may reject a component's newer settings",) * is_later,
            advice=advice,
        )


def _requirements(case: Case, record: PipelineRecord) -> Iterator[Finding]:
    libraries = case.environment.libraries()
    implied = filter(None, (TOKENIZER_NEEDS.get(function.name) for function in record.functions))
    for text in (*record.requirements, *implied):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # spaCy doesn't read it either
        name = canonicalize_name(requirement.name)
        version = libraries.get(name)
        if requirement.marker or name == "spacy" or version == "":
            continue
        if version is None or not _admits(str(requirement.specifier), version):
            is_imported = version is None and name.startswith(IMPORTED_BY_LANGUAGES)
            yield REQUIREMENT_MISSING.finding(
                f"the pipeline requires {text}, and the environment has {version or 'none'}",
                effect=Verdict.UNKNOWN if is_imported else Verdict.LOADS,
                advice=(f"install {text}",),
            )


def _in_own_code(function: Function, record: PipelineRecord, code: UserCode) -> Finding | bool:
    """True if code that runs before the load registers it; a finding if other code may."""

    key, script = f"{function.registry}:{function.name}", code.script
    if key in registered_names.registered_in((*record.package_code, *([script] if script else []))):
        return True
    for file in registered_names.own_files(code.folders):
        if re.search(f"[\"']{re.escape(function.name)}[\"']", source_text(file)):
            module = re.escape(os.path.splitext(os.path.basename(file))[0])
            imports = rf"(?m)^(import|from)\s[^#\n]*\b{module}\b"
            is_imported = script and re.search(imports, source_text(script))
            if key in registered_names.registered_in([file]):
                return bool(is_imported) or FUNCTION_MISSING.finding(
                    f"{function.name} is registered in {file}, which must be imported first",
                    effect=Verdict.UNKNOWN,
                    advice=("name the program that loads the pipeline with --script",),
                )
    return False


def _functions(case: Case, record: PipelineRecord, reader: Release) -> Iterator[Finding]:

    installation = case.environment.installation
    known = registered_names.spacy_functions(installation.path) if installation else None
    code = case.resolve.files.code if isinstance(case.resolve, Resolver) else UserCode()
    # A declared target doesn't show what its plug-ins register.
    plug_ins = {name for name in case.environment.libraries() if "spacy" in name} - SPACYS_OWN
    measured = intervals.library_table(LIBRARY)
    for function in record.functions:
        key = f"{function.registry}:{function.name}"
        is_there = key in known if known else measured.has_at(reader.numbers, "functions", key)
        if is_there or (own := _in_own_code(function, record, code)) is True:
            continue
        is_sure = bool(known) or (is_there is False and not plug_ins)
        where = f"{function.name} ({function.registry}, in [{function.section}])"
        yield own or FUNCTION_MISSING.finding(
            f"nothing registers {where}" if is_sure else f"{reader} may lack {where}",
            effect=Verdict.FAILS if is_sure else Verdict.UNKNOWN,
            member="config.cfg",
            advice=(FUNCTION_MISSING.cure if is_sure else "name the interpreter with --python",),
        )


@check_record(PipelineRecord)
def pipeline(case: Case, record: PipelineRecord) -> Iterator[Finding]:
    if (reader := case.environment.release_of("spacy")) is None:
        yield no_release(case, "spacy")
        return
    yield from _versions(record, reader)
    if reader.numbers[0] > NEWEST_MAJOR:
        yield READER_UNKNOWN.finding(f"nothing is known about {reader}")
    if reader.numbers >= CONFIG_FROM:
        yield from _functions(case, record, reader)
    yield from _requirements(case, record)


@check_record(DocBinRecord)
def docbin(case: Case, record: DocBinRecord) -> Iterator[Finding]:
    if (reader := case.environment.release_of("spacy")) is None:
        yield no_release(case, "spacy")
    elif record.keys and ("flags" in record.keys) != (reader.numbers >= CONFIG_FROM):
        yield READER_UNKNOWN.finding(f"the DocBin is from another major release than {reader}")


@check_record(LockRecord)
def lock(case: Case, record: LockRecord) -> Iterator[Finding]:
    if (reader := case.environment.release_of("spacy")) is None:
        yield no_release(case, "spacy")
        return
    if reader.numbers < CONFIG_FROM:
        yield SPACY_MAJOR.finding(f"{reader} has no projects")
        return
    own = () if reader.numbers >= WEASEL_FROM else reader.numbers[:2]
    stale = [(step, v) for step, v in record.steps if numbers(v or "")[:2] != own]
    if stale:
        writers = sorted({version or "3.7 or newer" for _, version in stale})
        yield LOCK_OUTDATED.finding(
            f"spaCy {wording.some(writers)} wrote the lock, so {reader} will run "
            f"{wording.count(len(stale), 'step')} again",
            details=(("steps", ", ".join(step for step, _ in stale)),),
        )
