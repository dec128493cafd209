"""The pickle opcodes by byte, and the spelling of names in the protocols that Python 2 reads."""

import _compat_pickle
import pickle

from ckptdoctor.model.facts import Global

NAMES = {
    byte[0]: name
    for name, byte in vars(pickle).items()
    if name.isupper() and isinstance(byte, bytes) and len(byte) == 1
}

# A pickle declares its protocol only from 2 on. One that uses just these is protocol 0.
TEXT_OPCODES = frozenset(b"(.02FILNPRSVabcdgilpst")
HIGHEST_PROTOCOL = 5


def _respell(
    name: Global, names: dict[tuple[str, str], tuple[str, str]], modules: dict[str, str]
) -> Global:
    if name in names:
        return Global(*names[name])
    return Global(modules.get(name.module, name.module), name.name)


def from_python2(name: Global) -> Global:
    return _respell(name, _compat_pickle.NAME_MAPPING, _compat_pickle.IMPORT_MAPPING)


def to_python2(name: Global) -> Global:
    return _respell(
        name, _compat_pickle.REVERSE_NAME_MAPPING, _compat_pickle.REVERSE_IMPORT_MAPPING
    )
