"""Names of pandas, scikit-learn, dill and cloudpickle, where their files don't settle the matter.

A declared release has no files, a compiled module has no source, and some loaders map names.
"""

from typing import TYPE_CHECKING

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.environments.tables import numbers
from ckptdoctor.model.call import DILL_LOAD, PANDAS_LOAD
from ckptdoctor.model.facts import Global
from ckptdoctor.rules import releases

if TYPE_CHECKING:
    from ckptdoctor.rules.case import Case

MEASURED = {
    "pandas": "pandas",
    "sklearn": "scikit-learn",
    "dill": "dill",
    "cloudpickle": "cloudpickle",
}
# Source: `Unpickler.find_class` in dill/_dill.py.
DILL_ONLY = (Global("__builtin__", "__main__"), Global("builtins", "__main__"))


def look_up(case: "Case", name: Global) -> Symbol:
    symbol, loader, environment = case.resolve(name), case.call.loader, case.environment
    if loader == DILL_LOAD and (name in DILL_ONLY or name == ("__builtin__", "NoneType")):
        return Symbol(Status.FOUND, "dill", is_measured=True)
    if name in DILL_ONLY and environment.python.minor >= (3,):
        return Symbol(Status.NO_MODULE, "any loader but dill.load", name.module)
    if name.module == "_loss" and "scikit-learn" in dict(case.facts.versions):
        # Importing this module of scikit-learn's also enters it under its bare name.
        name = Global("sklearn._loss._loss", name.name)
        symbol = Symbol(Status.UNKNOWN, "it lies in a compiled module of scikit-learn")
    distribution = MEASURED.get(name.package)
    if distribution is None or symbol.missing_module == name.package:
        return symbol
    is_mapped = loader == PANDAS_LOAD and distribution == "pandas"
    is_absent = symbol.status in (Status.NO_MODULE, Status.NO_NAME)
    is_settled = environment.installation and symbol.status is not Status.UNKNOWN
    if is_settled and not (is_mapped and is_absent):
        return symbol
    version = releases.version_in(environment, distribution)
    if version is None:
        return symbol
    if not version:
        return Symbol(Status.UNKNOWN, f"the target doesn't pin {distribution}")
    where = f"{distribution} {releases.spelled(version)}"
    if numbers(dict(case.facts.versions).get(distribution, ""))[:2] == version[:2]:
        return Symbol(Status.FOUND, where)
    section, key = "names for read_pickle" if is_mapped else "names", " ".join(name)
    outcome = releases.measured(distribution, version, section, key)
    if outcome == "found":
        return Symbol(Status.FOUND, where)
    if outcome == "no name":
        return Symbol(Status.NO_NAME, where)
    if outcome:
        return Symbol(Status.NO_MODULE, where, outcome.removeprefix("no module "))
    if is_absent and not is_mapped:
        return symbol
    return Symbol(Status.UNKNOWN, f"it was not measured in {where}")
