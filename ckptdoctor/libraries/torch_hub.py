"""The files that `torch.hub` downloads, and the code that it fetches."""

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from ckptdoctor.libraries.common import caches
from ckptdoctor.libraries.common.caches import Cache, Download, EntryKind, Location
from ckptdoctor.model.call import TORCH_HUB
from ckptdoctor.model.plugins import Library

LIBRARY = Library("torch", __name__)
DOWNLOADS = os.path.join(os.sep + "hub", "checkpoints")
# Source: HASH_REGEX in torch/hub.py, which takes the first match. Shorter ones are no hashes.
HASH_IN_NAME = re.compile(r"-([0-9a-f]*)\.")
SHORTEST_HASH, LONGEST_HASH = 8, 64


class _Download(Download):
    def call_options(self, loader: str | None, weights_only: bool | None) -> dict[str, Any]:
        """As `load_state_dict_from_url` has them."""
        return {} if loader else {"weights_only": bool(weights_only), "made_by": TORCH_HUB}

    def hash_in_name(self, name: str) -> str | None:
        found = HASH_IN_NAME.search(name)
        if found and SHORTEST_HASH <= len(found[1]) <= LONGEST_HASH and not found[1].isdecimal():
            return found[1]
        return None


class _Cache(Cache):
    position = 3
    unfinished = re.compile(r".+\.[0-9a-f]{32}\.partial")  # Source: `download_url_to_file`.

    def locations(self) -> Iterator[Location]:
        default = os.path.join(caches.general_folder(), "torch")
        yield Location("torch hub", caches.variable("TORCH_HOME") or default)

    def kind_of_folder(self, folder: str, names: Collection[str]) -> EntryKind | None:
        is_code = "hubconf.py" in names and os.path.basename(os.path.dirname(folder)) == "hub"
        return caches.UNCHECKED if is_code else None

    def kind_of_file(self, folder: str, name: str) -> EntryKind | None:
        return DOWNLOAD if folder.endswith(DOWNLOADS) else None

    def uses_tempfile_in(self, folder: str, names: Collection[str]) -> bool:
        return folder.endswith(DOWNLOADS)


DOWNLOAD, CACHE = _Download("download"), _Cache()
