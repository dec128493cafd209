"""The calls into Windows that the standard library lacks. Only Windows imports this file."""

import ctypes
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_DACL_SECURITY_INFORMATION = 4
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_SILENT_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x1000, 0x2000
_PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100


class _BasicLimits(ctypes.Structure):
    _fields_ = [
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priorities", wintypes.DWORD * 2),
    ]


class _ExtendedLimits(ctypes.Structure):
    _fields_ = [
        ("basic", _BasicLimits),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    ]


def _acl_of(path: str) -> bytes:
    """The file's ACL as a security descriptor, which is empty if it can't be read."""
    get, size = ctypes.WinDLL("advapi32").GetFileSecurityW, wintypes.DWORD()
    get(path, _DACL_SECURITY_INFORMATION, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    is_read = get(path, _DACL_SECURITY_INFORMATION, descriptor, size, ctypes.byref(size))
    return descriptor.raw if is_read else b""


def copy_acl(source: str, destination: str) -> None:
    """Gives a file the ACL of another, where the file system has ACLs and allows it."""
    acl = _acl_of(source)
    if acl and acl != _acl_of(destination):
        ctypes.WinDLL("advapi32").SetFileSecurityW(destination, _DACL_SECURITY_INFORMATION, acl)


def end_with_this_process(child_id: int) -> None:
    """Has Windows end a child when this process is ended. The child's own children live on."""
    library = ctypes.WinDLL("kernel32")
    library.CreateJobObjectW.restype = library.OpenProcess.restype = wintypes.HANDLE
    job = wintypes.HANDLE(library.CreateJobObjectW(None, None))  # it stays open until the end
    limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK))
    kind = _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION
    if library.SetInformationJobObject(job, kind, ctypes.byref(limits), ctypes.sizeof(limits)):
        rights = _PROCESS_TERMINATE | _PROCESS_SET_QUOTA
        child = wintypes.HANDLE(library.OpenProcess(rights, False, child_id))
        library.AssignProcessToJobObject(job, child)
        library.CloseHandle(child)
