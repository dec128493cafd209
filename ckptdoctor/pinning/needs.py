"""Which distributions some files need, and which releases they say that they were saved by.

A file can only name a distribution of the reviewed table, or one that the user gave.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.environments import import_names
from ckptdoctor.environments.version_ranges import parse_version
from ckptdoctor.knowledge import profile
from ckptdoctor.model import plugins
from ckptdoctor.model.call import LoadCall, loaders
from ckptdoctor.model.facts import Facts
from ckptdoctor.pinning.held import NUMPY, TORCH


class Subject(NamedTuple):
    path: str
    facts: Facts
    call: LoadCall


@dataclass
class Needs:
    # Those that the files name, or whose call loads them, with the first such file.
    main: dict[str, str] = field(default_factory=dict)
    inner: dict[str, str] = field(default_factory=dict)  # those that read a folder's parts
    own_code: dict[str, str] = field(default_factory=dict)  # by top-level module
    saved_by: dict[str, Version] = field(default_factory=dict)

    @property
    def all(self) -> dict[str, str]:
        return self.main | {n: path for n, path in self.inner.items() if n not in self.main}

    @property
    def libraries(self) -> list[str]:
        return [name for name in self.all if name not in (TORCH, NUMPY)]


def is_standard(top: str) -> bool:
    return any(python.has(top, ".") for python in profile.releases("python"))


def _stated_versions(facts: Facts) -> Iterator[tuple[str, Version]]:
    for each in facts.with_parts():
        for name, text in (*each.versions, *(each.record.saved_by() if each.record else ())):
            if version := parse_version(text):
                yield name.replace("_", "-"), Version(version.base_version)


@dataclass(frozen=True)
class NeedsReader:
    judge: Judge
    given: Collection[str]  # by `--with`
    held: Collection[str]

    def _provider(self, top: str) -> str | None:
        known = import_names.DISTRIBUTIONS.get(top, ())
        for name in import_names.candidates(top):
            if name in self.given or (name in self.held and name in known):
                return name
        return known[0] if known else None

    def _is_local(self, top: str) -> bool:
        resolver = self.judge.resolver(self.judge.targets[0].environment)
        module = resolver.finder.find(top, resolver.files.local)
        return module is not None and not module.is_namespace

    def _of_loader(self, name: str, needs: Needs) -> list[str]:
        """Where two packages have a loader, the files, the user or the saving release choose."""
        loader = loaders().get(name)
        if loader is None or not loader.distributions:
            words = name.replace("-", "_").split(".")
            return [known for word in words[:2] if (known := self._provider(word))]
        first, *_, last = loader.distributions[:1] + loader.distributions
        stated = [needs.saved_by[each] for each in loader.distributions if each in needs.saved_by]
        chosen = last if stated and stated[0].major < loader.renamed_in else first
        for wanted in (self.held, self.given, needs.main):
            chosen = next((each for each in loader.distributions if each in wanted), chosen)
        if stated:
            needs.saved_by[chosen] = stated[0]
        return [chosen, TORCH] if loader.inner_call else [chosen]

    def _add_imports(self, path: str, facts: Facts, needs: Needs, place: dict[str, str]) -> None:
        for top in dict.fromkeys(n.package for n, _ in facts.pickle.names) if facts.pickle else ():
            provider = self._provider(top)
            if provider and not self._is_local(top):
                place.setdefault(provider, path)
            elif not is_standard(top) and top != "__torch__":
                needs.own_code.setdefault(top, path)

    def _add(self, subject: Subject, needs: Needs) -> None:
        path, facts, call = subject
        for name, version in _stated_versions(facts):
            needs.saved_by[name] = max(version, needs.saved_by.get(name, version))
        read = self.judge.member_calls(facts, call) or {}
        for each in facts.with_parts():
            place = needs.main if each is facts else needs.inner
            self._add_imports(path, each, needs, place)
            library = plugins.owner_of(type(each.record).__module__)
            if library and import_names.import_names(library.name):
                place.setdefault(library.name, path)
        for name in self._of_loader(call.loader, needs):
            needs.main.setdefault(name, path)
        if loader := loaders().get(call.loader):
            needs.inner |= dict.fromkeys(loader.also_needs, path)
        if any(part.headers for each in facts.with_parts() for part in each.parts):
            needs.inner.setdefault(TORCH, path)  # the libraries' models are torch's
        for member, inner in read.items():
            for name in self._of_loader(inner.loader, needs):
                needs.inner.setdefault(name, os.path.join(path, member))

    def read(self, subjects: Sequence[Subject]) -> Needs:
        needs = Needs()
        for subject in subjects:
            self._add(subject, needs)
        if TORCH in needs.all:
            needs.inner.setdefault(NUMPY, "torch")
        for name in self.given:
            needs.main.setdefault(name, "--with")
        return needs
