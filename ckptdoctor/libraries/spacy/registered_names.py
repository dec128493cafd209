"""The functions that spaCy has in an environment, read from the source on its search path."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from ckptdoctor.environments.finder import ModulePath, package_in
from ckptdoctor.libraries.common.source_files import source_text
from ckptdoctor.model import tree

MOST_OWN_FILES, OWN_DEPTH = 2_000, 3
SKIPPED_FOLDERS = ("tests", "__pycache__", "site-packages", "node_modules")
_NAME = r"""\(\s*(?:name\s*=\s*)?["']([^"'\n]+)["']"""
REGISTRATION = re.compile(rf"(?:registry\.(\w+)(?:\.register)?|\.(?:factory|component)){_NAME}")
ENTRY_GROUP = re.compile(r"(?:spacy|thinc)_(\w+)")


def _sources(top: str, depth: int = 20) -> Iterator[str]:
    for folder in tree.walk(top):
        is_deepest = len(Path(folder.relative).parts) + 1 >= depth
        folder.folders = [
            entry
            for entry in folder.folders
            if not (is_deepest or entry.name in SKIPPED_FOLDERS or entry.name.startswith("."))
        ]
        yield from (entry.path for entry in folder.files if entry.name.endswith((".py", ".pyx")))


def registered_in(files: Iterable[str]) -> set[str]:
    """Each as `registry:name`."""
    found = (pair for file in files for pair in REGISTRATION.findall(source_text(file)))
    return {f"{registry or 'factories'}:{name}" for registry, name in found}


@functools.cache
def spacy_functions(path: tuple[str, ...]) -> frozenset[str] | None:
    """Those of spaCy, thinc and the plug-ins that they load; None if spaCy's can't be found."""
    search_path = [ModulePath(entry) for entry in path]
    if (spacy := package_in("spacy", search_path)) is None:
        return None
    packages, found = {"spacy", "thinc"}, set()
    for distribution in metadata.distributions(path=list(path)):
        for point in distribution.entry_points:
            if group := ENTRY_GROUP.fullmatch(point.group):
                # spaCy looks in spacy-legacy for a name of its own that it no longer has.
                names = (point.name, point.name.replace("spacy-legacy.", "spacy."))
                found |= {f"{group[1]}:{name}" for name in names}
                if group[1] == "factories":  # every pipeline imports these
                    packages.add(re.split("[.:]", point.value)[0])
    for folder in filter(None, (package_in(name, search_path) for name in packages)):
        found |= registered_in(_sources(folder.path))
    for package in packages:  # a plug-in may be a single module
        found |= registered_in(os.path.join(entry, f"{package}.py") for entry in path)
    languages = next(tree.walk(spacy.child("lang").path, follow_links=True)).folders
    found |= {f"languages:{entry.name}" for entry in languages if not entry.name.startswith("_")}
    return frozenset(found) if "factories:ner" in found else None


@functools.cache
def own_files(folders: tuple[str, ...]) -> tuple[str, ...]:
    files = (file for folder in folders for file in _sources(folder, OWN_DEPTH))
    return tuple(itertools.islice(files, MOST_OWN_FILES))
