"""Makes the requests, counts them, and gives up once on a host that doesn't answer.

A message names a URL by its host alone, because some indexes have a token in the path.
"""

import functools
import logging
import os
import re
import ssl
import sys
import threading
import time
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from ckptdoctor.remote import failures, urls
from ckptdoctor.remote.index import Cause, IndexFailure, IndexSettings, check_may_request
from ckptdoctor.remote.index.configuration import Configuration
from ckptdoctor.remote.responses import Response
from ckptdoctor.runtime.wording import printable

if TYPE_CHECKING:
    import httpx2

FIRST_SECONDS = 5  # of silence, from a host that has not answered yet
LATER_SECONDS = 20  # from one that has, as a mirror may first have to fetch the file itself
WHOLE_SECONDS = 180  # for one answer
PAUSES = (0.1, 0.4)  # seconds, before each further try


def host_of(url: str) -> str:
    return printable(re.split("[/?#]", urls.address(url).partition("://")[2])[0])


def _without_login(url: str) -> str:
    login = urls.login(url)
    return url.replace(f"{login}@", "", 1) if login else url


def _with_escaped_login(url: str) -> str:
    """A token may stand alone, and a password may hold characters that nobody escaped."""
    user, _, password = urls.login(url).partition(":")
    login = ":".join(quote(unquote(part), safe="") for part in (user, password))
    return _without_login(url).replace("://", f"://{login}@", 1)


def check_status(answer: Response, url: str) -> None:
    status, host = answer.status, host_of(url)
    if status in (401, 403, 407):
        raise IndexFailure(Cause.REFUSED, f"{host} refuses the login, or wants one (HTTP {status})")
    if status in (404, 410):
        raise IndexFailure(Cause.MISSING, f"{host} lacks a file that it lists (HTTP {status})")
    if status not in (200, 206):
        raise IndexFailure(Cause.UNREACHABLE, f"{host} answers with HTTP {status}")


def _reason(error: Exception, host: str) -> str:
    """The client's own words are left out, because they may quote a URL or a proxy's login."""
    import httpx2

    if isinstance(error, httpx2.TimeoutException | TimeoutError):
        return f"{host} gave no answer in time"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return f"the certificate of {host} is not trusted"
    if isinstance(error, httpx2.ProxyError):
        return f"the proxy gave no connection to {host}"
    if isinstance(error, httpx2.ConnectError):
        return f"there is no connection to {host}"
    if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError):
        return f"{failures.DROPPED} at {host}"
    return f"the request to {host} failed ({type(error).__name__})"


class Connection:
    def __init__(self, settings: IndexSettings, configuration: Configuration) -> None:
        self.settings, self.configuration = settings, configuration
        self.requests = self.bytes_fetched = 0
        self._lock = threading.Lock()
        self._answering: set[str] = set()
        self._given_up: dict[str, str] = {}  # the reason for each host
        self._announced: set[str] = set()

    @functools.cached_property
    def _client(self) -> "httpx2.Client":
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        logging.getLogger("unearth").addHandler(logging.NullHandler())
        given, verify = self.configuration, None
        if given.cert and os.path.isdir(given.cert):
            verify = ssl.create_default_context(capath=given.cert)
        elif given.cert or given.client_cert:
            verify = ssl.create_default_context(cafile=given.cert)
        if verify and given.client_cert:
            verify.load_cert_chain(given.client_cert)
        logins = [_with_escaped_login(url) for url in given.logins]
        proxy = given.proxy
        return PyPIClient(
            auth=MultiDomainBasicAuth(prompting=False, index_urls=logins),
            verify=verify or True,
            trusted_hosts=given.trusted_hosts,
            proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            follow_redirects=True,
        )

    def announce(self, distribution: str, url: str) -> None:
        """Raises unless a request may be made, and says once for a distribution that one is."""
        check_may_request(self.settings)
        host = host_of(url)
        with self._lock:
            if distribution not in self._announced and host not in self._given_up:
                what = f"Reading {distribution} from the package index at {host}"
                hint = "" if self._announced else "; nothing is installed. --offline turns this off"
                self._announced.add(distribution)
                print(f"{what}{hint}.", file=sys.stderr)

    def _exchange(self, url: str, headers: dict[str, str], most: int) -> tuple[Response, str]:
        host, deadline = host_of(url), time.monotonic() + WHOLE_SECONDS
        seconds = LATER_SECONDS if host in self._answering else FIRST_SECONDS
        with self._lock:
            client = self._client
            self.requests += 1
        with client.stream("GET", _without_login(url), headers=headers, timeout=seconds) as answer:
            self._answering.add(host)
            length = answer.headers.get("Content-Length", "")
            is_whole = not (re.fullmatch(r"[0-9]{1,30}", length) and int(length) > most)
            is_exact = headers.get("Accept-Encoding") == "identity"
            pieces = answer.iter_raw() if is_exact else answer.iter_bytes()
            body = bytearray()
            while is_whole and (piece := next(pieces, None)) is not None:
                body += piece
                is_whole = len(body) <= most
                if time.monotonic() > deadline:
                    raise TimeoutError
            with self._lock:
                self.requests += len(answer.history)
                self.bytes_fetched += answer.num_bytes_downloaded
        return Response(answer.status_code, answer.headers, bytes(body), is_whole), str(answer.url)

    def _with_retries(self, url: str, headers: dict[str, str], most: int) -> tuple[Response, str]:
        import httpx2

        from ckptdoctor.remote.retries import PASSING_STATUSES

        for pause in PAUSES:
            try:
                answer, final_url = self._exchange(url, headers, most)
                if answer.status not in PASSING_STATUSES:
                    return answer, final_url
            except (httpx2.ReadError, httpx2.RemoteProtocolError):
                pass
            time.sleep(pause)
        return self._exchange(url, headers, most)

    def get(self, url: str, headers: dict[str, str], most: int) -> tuple[Response, str]:
        """The answer, of at most `most` bytes, and the URL that it came from after redirects."""
        check_may_request(self.settings)
        import httpx2

        host = host_of(url)
        if host not in self._given_up:
            try:
                return self._with_retries(url, headers, most)
            # The last three come from a certificate's file, or from a proxy that can't be used.
            except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
                self._given_up[host] = _reason(error, host)
        raise IndexFailure(Cause.UNREACHABLE, self._given_up[host])
