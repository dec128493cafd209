"""cloudpickle. The bytecode that it stores is judged with dill's."""

from ckptdoctor.environments.symbols import Symbol
from ckptdoctor.libraries.common import measured_names
from ckptdoctor.model.call import Loader
from ckptdoctor.model.facts import Global
from ckptdoctor.model.plugins import Library
from ckptdoctor.rules.case import Case, NameLookup

LIBRARY = Library("cloudpickle", __name__, imports=("cloudpickle",))
LOAD = Loader("cloudpickle.load", reads_pickles=True)


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    if name.package != "cloudpickle":
        return None
    return measured_names.look_up(case, LIBRARY, name)
