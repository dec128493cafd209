"""Reads the numbers of tensors in constant memory. Listing and opening them needs no numpy."""

import importlib

from ckptdoctor.model.errors import Unreadable


def has_numpy() -> bool:
    try:
        importlib.import_module("numpy")
    except ImportError:
        return False
    return True


def numpy_needed() -> str:
    from ckptdoctor.model.installation import missing_extra

    return f"numpy, which comes with {missing_extra('values')}"


def require_numpy(flag: str) -> None:
    if not has_numpy():
        raise Unreadable(f"{flag} needs {numpy_needed()}")
