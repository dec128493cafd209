"""Words for what a client library raises. Whatever goes wrong in transit is `Unreadable`."""

import contextlib
from collections.abc import Iterator

from ckptdoctor.model import bugs, installation
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.remote import urls

BUSY = "the server is busy; try again later, or with fewer --jobs"
CHANGED = "it changed while it was read; is a job writing it?"
DROPPED = "the connection dropped"
IGNORES_RANGES = "the server ignores range requests; download the file, and inspect the copy"
LONGEST_QUOTE = 300
# By the name of any class of the error, as importing the classes would load every client.
_CAUSES = {
    "FileExpired": CHANGED,
    "PermissionError": "access is denied; check the credentials and their permissions",
    "GatedRepoError": "access is denied; accept the repository's terms, and log in",
    "FileNotFoundError": "there is no such file",
    "TimeoutError": "the server gave no answer in time",
    "ReadTimeoutError": "the server gave no answer in time",
    "TooManyRedirects": "the server redirects in a circle, as one may that wants a login",
    "InvalidURL": "it is no valid URL",
    "ClientConnectorError": "no connection could be made",
    "EndpointConnectionError": "no connection could be made",
    "ClientPayloadError": DROPPED,
    "ServerDisconnectedError": DROPPED,
    "ConnectionClosedError": DROPPED,
    "ResponseStreamingError": DROPPED,
    "IncompleteReadError": DROPPED,
    "ClientOSError": DROPPED,
    "ConnectionResetError": DROPPED,
}
_QUOTED = ("PermissionError", "ClientConnectorError", "EndpointConnectionError")


class Failure(Exception):
    """A failure whose message is ready to be shown to the user."""


class IsPrefix(Unreadable):
    """A URL that was opened as a file stands for a folder."""


def _cause(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    said = " ".join(str(error).split())
    if said.startswith("Forbidden") or vars(error).get("code") == 401:  # as gcsfs has them
        error = PermissionError()
    for kind in type(error).__mro__:
        if (name := kind.__name__) in _CAUSES:
            return _CAUSES[name] + (f" ({said})" if said and name in _QUOTED else "")
    return f"{type(error).__name__}: {said}" if said else type(error).__name__


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except ImportError:
        need = installation.missing_extra("remote")
        raise Unreadable(f"can't read {urls.shown(url)}: remote files need {need}") from None
    except Exception as error:  # each client has a family of its own
        if not isinstance(error, Failure | OSError) and bugs.was_raised_by_us(error):
            raise
        cause = urls.scrubbed(_cause(error), url)[:LONGEST_QUOTE]
        # The original is dropped, because a traceback would print the URL in it.
        raise Unreadable(f"can't read {urls.shown(url)}: {cause}") from None
