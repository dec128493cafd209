"""The user's package indexes as one: the releases of a distribution, and the files of a release."""

import functools
import math
import re

from packaging.utils import canonicalize_name

from ckptdoctor.model.errors import CkptDoctorError
from ckptdoctor.remote.index import Cause, IndexFailure, IndexSettings, reading
from ckptdoctor.remote.index.configuration import configuration
from ckptdoctor.remote.index.connection import Connection
from ckptdoctor.remote.index.listings import Listing
from ckptdoctor.remote.index.release_files import ReleaseFiles
from ckptdoctor.remote.index.releases import ListedFile, ListedRelease, Python, grouped, matching

# How long a listing in the cache is believed. For a release that it has, it never expires.
NEWEST_SECONDS = 24 * 3600  # about which releases there are
MISSING_SECONDS = 600  # that a release is not there


class PackageIndex:
    """Make one for a run: it remembers what has failed. Every failure is an IndexFailure."""

    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self._listings: dict[str, list[Listing]] = {}
        self._releases: dict[
            tuple[str, float], tuple[list[ListedRelease], IndexFailure | None]
        ] = {}
        self._opened: dict[ListedFile, ReleaseFiles | IndexFailure] = {}

    @functools.cached_property
    def _connection(self) -> Connection:
        try:
            return Connection(self.settings, configuration(self.settings.url))
        except CkptDoctorError as error:
            raise IndexFailure(Cause.BROKEN, str(error)) from None

    @property
    def requests(self) -> int:
        return self._connection.requests

    @property
    def bytes_fetched(self) -> int:
        return self._connection.bytes_fetched

    def _listings_of(self, distribution: str) -> list[Listing]:
        """One for each index."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,200}", distribution):
            raise IndexFailure(Cause.MISSING, "that is no name of a distribution")
        indexes = self._connection.configuration.indexes
        listings = [Listing(index, distribution, self._connection) for index in indexes]
        return self._listings.setdefault(distribution, listings)

    def _list(self, name: str, seconds: float) -> tuple[list[ListedRelease], IndexFailure | None]:
        """The releases, and why they may not be all. With endless `seconds`, nobody is asked."""
        if (name, seconds) in self._releases:
            return self._releases[name, seconds]
        files: list[ListedFile] = []
        failures = []
        for position, listing in enumerate(self._listings_of(name)):
            is_settled = files and self._connection.configuration.first_wins
            if is_settled or (seconds == math.inf and not listing.is_at_hand):
                continue
            try:
                files += [file._replace(position=position) for file in listing.files(seconds)]
            except IndexFailure as failure:
                failures.append(failure)
        self._releases[name, seconds] = grouped(files, name), failures[0] if failures else None
        return self._releases[name, seconds]

    def releases(self, distribution: str) -> list[ListedRelease]:
        """Oldest first, with those that are yanked and with pre-releases.

        A server that fails is passed over if another has the distribution, as pip does.
        """
        name = canonicalize_name(distribution)
        with reading(name):
            found, failure = self._list(name, NEWEST_SECONDS)
            listings = self._listings_of(name)
            positions = {file.position for release in found for file in release.files}
            if failure and all(listings[position].index.is_local for position in positions):
                raise failure
            if not found:
                raise IndexFailure(Cause.MISSING, "the index has no such distribution")
            return list(found)

    def _release(self, name: str, version: str) -> ListedRelease:
        for seconds in (math.inf, MISSING_SECONDS):
            found, failure = self._list(name, seconds)
            if release := matching(found, version):
                return release
        what = "release" if found else "distribution"
        raise failure or IndexFailure(Cause.MISSING, f"the index has no such {what}")

    def open(
        self, distribution: str, version: str, python: Python | None = None, system: str = "linux"
    ) -> ReleaseFiles:
        """`python`, such as (3, 11), and `system` choose among the wheels of a release."""
        name = canonicalize_name(distribution)
        with reading(f"{name} {version}"):
            release = self._release(name, version)
        file = release.file_for(python, system)
        if file not in self._opened:
            try:
                listing = self._listings_of(name)[file.position]
                self._opened[file] = ReleaseFiles(listing, str(release.version), file)
            except IndexFailure as failure:
                self._opened[file] = failure
        opened = self._opened[file]
        if isinstance(opened, IndexFailure):
            raise IndexFailure(opened.cause, str(opened))
        return opened
