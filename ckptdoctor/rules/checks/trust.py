"""Names that no checkpoint has a reason to import."""

from collections.abc import Iterator

from ckptdoctor.model.facts import Facts, Global, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import wording

DANGEROUS_IMPORT = Rule(
    "dangerous-import",
    Stage.FILE,
    Verdict.LOADS,
    "the file imports something that runs code or reaches the system",
    "Loading a pickle calls what it names. The list of such names can't be complete, so a file "
    "without this warning is not thereby safe.",
    "Don't load it. `convert --state-dict` gets the tensors out without running anything.",
)

PACKAGES = frozenset({
    "os", "posix", "nt", "sys", "subprocess", "commands", "popen2", "pty", "shutil", "socket",
    "_socket", "ssl", "asyncio", "multiprocessing", "runpy", "importlib", "imp", "pkgutil",
    "zipimport", "ctypes", "marshal", "pickle", "_pickle", "code", "codeop", "pdb", "bdb",
    "timeit", "trace", "profile", "cProfile", "pydoc", "webbrowser", "pip", "venv", "ensurepip",
    "urllib", "http", "ftplib", "smtplib", "requests", "httpx", "aiohttp", "_posixsubprocess",
})  # fmt: skip
NAMES = frozenset({
    *(f"builtins.{name}" for name in (
        "eval", "exec", "execfile", "compile", "open", "file", "__import__", "breakpoint", "apply",
        "globals", "locals", "vars", "input",
    )),
    "operator.attrgetter", "operator.methodcaller", "_operator.attrgetter",
    "_operator.methodcaller", "io.open", "_io.open", "_io.FileIO", "types.CodeType",
    "torch.load", "torch.serialization.load", "torch.hub.load", "numpy.load",
    "dill._dill._create_code", "cloudpickle.cloudpickle._builtin_type",
})  # fmt: skip
HARMLESS = frozenset({"os.PathLike", "os.stat_result", "os.terminal_size"})


def is_dangerous(name: Global) -> bool:
    """A dotted name can reach through any module to one that it has imported."""
    steps = name.name.split(".")
    reaches_through = len(steps) > 1 and any(s in PACKAGES or s.startswith("__") for s in steps)
    is_listed = name.package in PACKAGES or f"{name.module}.{steps[0]}" in NAMES
    return (is_listed or reaches_through) and str(name) not in HARMLESS


def dangerous_names(facts: Facts) -> list[Global]:
    pickles: list[PickleFacts | None] = [f.pickle for f in (facts, *facts.nested)]
    return [name for pickle in pickles if pickle for name, _ in pickle.names if is_dangerous(name)]


@check
def dangerous(case: Case) -> Iterator[Finding]:
    if found := dangerous_names(case.facts):
        message = f"loading this file would use {wording.some(found)}, which can run any code"
        yield DANGEROUS_IMPORT.finding(message, advice=("don't load it unless you wrote it",))
