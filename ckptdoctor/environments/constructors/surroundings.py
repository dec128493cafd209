"""What a library's source may ask about its environment, with a record of the answers.

A declared target has hundreds of variants. A result that was worked out in one holds in every
other that gives the same answers.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ckptdoctor.environments.constructors.values import Undecided
from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.knowledge.versions import Release

Answer = TypeVar("Answer")
Answers = dict[tuple[Callable[..., Any], tuple[str, ...]], Any]


def _version(environment: Environment, distribution: str) -> str | None:
    if distribution == "torch":
        return environment.torch.version if environment.torch else None
    return environment.libraries().get(distribution)


def _has(environment: Environment, distribution: str) -> bool | None:
    if _version(environment, distribution) is not None:
        return True
    return False if environment.installation else None


def _order(environment: Environment, distribution: str, other: str) -> int | None:
    version = _version(environment, distribution)
    if not version:
        return None
    own, theirs = (Release(distribution, each).numbers for each in (version, other))
    return (own > theirs) - (own < theirs)


class Surroundings:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.answers: Answers = {}

    def _ask(self, question: Callable[..., Answer], *arguments: str) -> Answer:
        answer = self.answers[question, arguments] = question(self._environment, *arguments)
        return answer

    def would_give(self, answers: Answers) -> bool:
        return all(
            self._ask(question, *about) == answers[question, about] for question, about in answers
        )

    def package(self, name: str) -> ModulePath:
        folder = self._ask(Environment.package, name)
        if folder is None:
            raise Undecided(self._ask(Environment.why_no_package, name))
        return folder

    def has(self, distribution: str) -> bool | None:
        """None if a declared target doesn't list it."""
        return self._ask(_has, distribution)

    def version(self, distribution: str) -> str:
        if version := self._ask(_version, distribution):
            return version
        raise Undecided(f"the target doesn't pin {distribution}")

    def order(self, distribution: str, other: str) -> int:
        """-1 if the environment's release is older than another, 0 if it is the same, else 1."""
        order = self._ask(_order, distribution, other)
        if order is None:
            raise Undecided(f"the target doesn't pin {distribution}")
        return order
