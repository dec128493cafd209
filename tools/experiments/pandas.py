"""The names that pandas has, and those that `read_pickle` finds by mapping old ones."""

from experiments.general import look_up


def measure(names):
    from pandas.compat.pickle_compat import Unpickler

    return {"names": look_up(names), "names for read_pickle": look_up(names, Unpickler)}
