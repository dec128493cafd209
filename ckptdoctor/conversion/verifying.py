"""`--verify`: the one place where a file is run, because the user asked for it."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import is_dataclass

from ckptdoctor.caches import hub, shard_sets
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.environments.environment import Environment
from ckptdoctor.model import library_records
from ckptdoctor.model.call import (
    DISTRIBUTED_LOAD,
    JIT_LOAD,
    LOADERS,
    NUMPY_LOAD,
    TORCH_LOAD,
    Call,
)
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Damage, Facts, Format, Harm
from ckptdoctor.model.file_records import ExportRecord
from ckptdoctor.model.library_records import Dataset, LibraryRecord, ModelRecord
from ckptdoctor.rules.checks.trust import dangerous_names

SECONDS = 3600
LONGEST_ERROR = 400
TOKENIZER_LOAD = "tokenizers.Tokenizer.from_file"
MODEL_LOAD = "transformers.AutoModel.from_pretrained"
# The calls that take a path and nothing else.
RUNNABLE = (
    *(loader for loader in LOADERS if loader != DISTRIBUTED_LOAD),
    *(library_records.SAVED, library_records.ARROW_FILE, TOKENIZER_LOAD, MODEL_LOAD, "spacy.load"),
)


def _within(value: object) -> Iterator[object]:
    """A value, and all that its records hold: the facts of every file inside another."""
    yield value
    if isinstance(value, tuple):
        for inner in value:
            yield from _within(inner)
    elif is_dataclass(value):
        for name in value.__dataclass_fields__:
            yield from _within(getattr(value, name))


def _refuse_danger(facts: Facts) -> None:
    for value in _within(facts):
        if isinstance(value, Facts) and dangerous_names(value):
            raise Refusal("--verify would run a file that imports something dangerous")
        is_unread = (
            (isinstance(value, Damage) and value.harm in (Harm.OPAQUE, Harm.LIMIT))
            or (isinstance(value, ExportRecord) and value.unchecked)
            or (isinstance(value, Dataset) and value.pickled_columns)
        )
        if is_unread:
            raise Refusal("--verify would run a file whose imports could not all be seen")
    if facts.format in (Format.NONE, Format.OTHER) and not isinstance(facts.record, LibraryRecord):
        raise Refusal("--verify would run a file whose format is not read here")


def _options(call: Call) -> dict[str, object]:
    options: dict[str, object] = {}
    if call.map_location and call.loader in (TORCH_LOAD, JIT_LOAD):
        options["map_location"] = call.map_location
    if call.weights_only is not None and call.loader == TORCH_LOAD:
        options["weights_only"] = call.weights_only
    if call.loader == NUMPY_LOAD and call.reads_plain_pickles:
        options["allow_pickle"] = True
    if call.loader == MODEL_LOAD:
        options |= {"local_files_only": True, "trust_remote_code": False}
    return options


def _own_class(facts: Facts) -> list[str]:
    """AutoModel lacks some architectures, such as encoder-decoder models."""
    name = facts.record.architecture if isinstance(facts.record, ModelRecord) else None
    return [f"transformers.{name}.from_pretrained"] if name else []


def _really_load(interpreter: str, path: str, call: Call, judge: Judge, facts: Facts) -> None:
    script, folders = judge.options.script, judge.options.code_paths or (os.curdir,)
    if script:
        folders = (os.path.dirname(script), *folders)
    request = {
        "path": os.path.realpath(path) if os.path.isdir(path) else os.path.join(os.getcwd(), path),
        "loaders": [*_own_class(facts), call.loader],
        "options": _options(call),
        "safe_globals": sorted(call.safe_globals),
        "code_paths": [os.path.realpath(folder) for folder in folders],
        "script": script and os.path.realpath(script),
    }
    with open(os.path.join(os.path.dirname(__file__), "trial_load.py"), "rb") as stream:
        program = stream.read()
    try:
        with tempfile.TemporaryDirectory() as empty:
            command = [interpreter, "-B", "-", json.dumps(request)]
            run = subprocess.run(
                command, input=program, cwd=empty, capture_output=True, timeout=SECONDS
            )
    except subprocess.TimeoutExpired:
        raise Refusal(f"a real load in {interpreter} took more than {SECONDS} seconds") from None
    if run.returncode:
        said = run.stderr.decode(errors="replace").strip().rpartition("\n")[2][:LONGEST_ERROR]
        raise Refusal(f"a real load in {interpreter} failed: {said or f'exit {run.returncode}'}")


def _call_for(judge: Judge, environment: Environment, facts: Facts, path: str) -> Call | None:
    """None for something that only lists checkpoints, each of which is loaded on its own."""
    record = facts.record
    if isinstance(record, LibraryRecord) and record.loader in (hub.LOADER, shard_sets.LOADER):
        return None
    if isinstance(record, ModelRecord) and record.loader != TOKENIZER_LOAD:
        has_library = record.model_type and "transformers" in environment.libraries()
        return Call(MODEL_LOAD) if has_library else None
    call = judge.call_for(facts, path)
    if call.loader not in RUNNABLE:
        raise Refusal(f"--verify can't call {call.loader}, which needs more than a path")
    return call


def verify(judge: Judge, facts: Facts, path: str) -> None:
    """Refuses a file or folder that doesn't really load in every interpreter of the judge."""
    _refuse_danger(facts)
    for environment in (target.environment for target in judge.targets):
        if environment.installation and (call := _call_for(judge, environment, facts, path)):
            _really_load(environment.installation.interpreter, path, call, judge, facts)
