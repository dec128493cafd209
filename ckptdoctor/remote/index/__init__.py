"""Reads releases from the user's package index. Nothing is installed, built or run.

`package_index.PackageIndex` is the way in. This module has only what every run imports.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from ckptdoctor.model.errors import LeftToParent, Unreadable, UsageError
from ckptdoctor.remote import urls
from ckptdoctor.remote.failures import Failure

if TYPE_CHECKING:
    from ckptdoctor.remote.index.package_index import PackageIndex

GetIndex = Callable[[], "PackageIndex"]
_is_worker = False


@dataclass(frozen=True)
class IndexSettings:
    url: str | None = field(default=None, repr=False)  # None: that of pip or uv
    offline: bool = False

    def __post_init__(self) -> None:
        if self.url is None:
            return
        if not urls.is_url(self.url) or urls.scheme(self.url) not in (*urls.WEB, "file"):
            # It is not quoted, because a password can't be told from the rest of such a text.
            raise UsageError("the index URL must start with https://, http:// or file://")


def lazy_index(settings: IndexSettings) -> GetIndex:
    """Most runs need no index, and so don't import its modules."""

    @functools.cache
    def index() -> "PackageIndex":
        from ckptdoctor.remote.index.package_index import PackageIndex

        return PackageIndex(settings)

    return index


class Cause(Enum):
    OFFLINE = "offline"  # and not in the cache
    UNREACHABLE = "unreachable"
    REFUSED = "refused"  # for want of a login
    MISSING = "missing"  # no such distribution, release or file
    BROKEN = "broken"
    TOO_LARGE = "too large"


class IndexFailure(Unreadable):
    """The index gave no usable answer, which says nothing about what a release holds."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


@contextlib.contextmanager
def reading(subject: str) -> Iterator[None]:
    """Turns each failure into an IndexFailure that names its subject, such as `timm 0.9.12`."""
    try:
        yield
    except (Unreadable, Failure) as error:
        cause = error.cause if isinstance(error, IndexFailure) else Cause.BROKEN
        raise IndexFailure(cause, f"{subject} can't be read: {error}") from None


def leave_to_parent() -> None:
    """From now on, whatever needs a request raises LeftToParent."""
    global _is_worker
    _is_worker = True


def check_may_request(settings: IndexSettings) -> None:
    if settings.offline:
        raise IndexFailure(Cause.OFFLINE, "it is not in the cache, and this check is offline")
    if _is_worker:
        raise LeftToParent
