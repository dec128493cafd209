"""pandas, whose pickles hold its internals and name no version."""

from ckptdoctor.model.call import Loader
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.plugins import Library

LIBRARY = Library("pandas", __name__, imports=("pandas",), nan_means_missing=True)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zip": "zip"}  # it goes by the suffix
ALONE = "pandas object alone"  # the form of a pickle that holds nothing else


def _is_compressed_frame(facts: Facts) -> bool:
    is_compressed = bool(facts.wrappers) and facts.wrappers[0].kind in COMPRESSIONS.values()
    return is_compressed and facts.pickle is not None and ALONE in dict(facts.pickle.forms)


READ_PICKLE = Loader(
    "pandas.read_pickle",
    reads_pickles=True,
    unpacks=lambda wrapper, suffix: COMPRESSIONS.get(suffix) == wrapper,
    is_meant_by=_is_compressed_frame,
)
