"""dill, and the functions that it or cloudpickle stores as bytecode."""

from ckptdoctor.model.call import Loader
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.plugins import Library


def _is_plain_data(module: str, name: str) -> bool:
    """A module of the user's may have `types` in its name."""
    if module == "types":
        return name == "SimpleNamespace"
    return "dill" not in module and "cloudpickle" not in module


LIBRARY = Library(
    "dill", __name__, imports=("dill", "cloudpickle", "types"), is_plain_data=_is_plain_data
)


def _names_dill(facts: Facts) -> bool:
    names = facts.pickle.names if facts.pickle else ()
    return any(name.package == "dill" for name, _ in names)


LOAD = Loader("dill.load", reads_pickles=True, is_meant_by=_names_dill)
