"""An addition to an error's message that is worked out when the message is read, if ever."""

import sys
import threading
from typing import Any, Callable, Optional, Set, Tuple

from ckptdoctor.runtime.messages import HEADING, annotate, printed_attribute
from ckptdoctor.runtime.text_searches import only_searches
from ckptdoctor.runtime.wording import printable

_BUILT_IN_METHOD = type(BaseException.__str__)


class _Addition:
    """Calls `explain` once. It takes no lock, which a fork or a signal handler could find held."""

    def __init__(self, explain: Callable[[], str]) -> None:
        self.explain = explain
        self.text: Optional[str] = None
        self.busy_threads: Set[int] = set()

    def __call__(self) -> str:
        if self.text is None and sys.is_finalizing():  # when nothing can be imported or started
            return f"{HEADING}this error was not examined, because Python is shutting down"
        thread = threading.get_ident()
        if self.text is None and thread not in self.busy_threads:
            self.busy_threads.add(thread)
            try:
                self.text = HEADING + self.explain()
            except Exception as error:
                return f"{HEADING}could not explain this error: {printable(repr(error))}"
            finally:
                self.busy_threads.discard(thread)
        return self.text or ""


class _Message(str):
    """As a string it is the error's own text. What shows or pickles it gets the addition too."""

    addition: Callable[[], str]

    @classmethod
    def of(cls, own: str, addition: Callable[[], str]) -> "_Message":
        message = cls(own)
        message.addition = addition
        return message

    def whole(self) -> str:
        return super().__add__(self.addition())

    def __str__(self) -> str:
        return self.whole()

    def __repr__(self) -> str:
        return repr(self.whole())

    def __add__(self, other: str) -> str:
        return self.whole() + other

    def __radd__(self, other: str) -> str:
        return other + self.whole()

    def __reduce_ex__(self, protocol: object) -> Tuple[Any, ...]:
        return str, (self.whole(),)

    def __contains__(self, words: Any) -> bool:
        return super().__contains__(words) or words in self.whole()

    def lower(self) -> str:
        return _Message.of(super().lower(), lambda: self.addition().lower())


class _Argument(_Message):
    """An error's only argument. `str(error)` gives it as it is to code that only searches it."""

    def __str__(self) -> str:
        try:
            is_enough = only_searches(sys._getframe(1), self)
        except Exception:  # as when the interpreter itself prints the error, from no frame
            is_enough = False
        return self if is_enough else self.whole()


class _Key(_Message):
    """KeyError prints the `repr` of its argument, which would fold the lines into one."""

    def __repr__(self) -> str:
        return self.whole()


def annotate_later(error: BaseException, explain: Callable[[], str]) -> None:
    """As `annotate`, but the text is asked for when it is read.

    `explain` must not refer to the error, whose frames would then outlive its handler.
    """
    attribute = printed_attribute(error)
    has_own_method = not isinstance(type(error).__str__, _BUILT_IN_METHOD)
    if has_own_method or (attribute is None and len(error.args) > 1):
        annotate(error, explain())
    elif attribute is None:
        kind = _Key if isinstance(error, KeyError) else _Argument
        error.args = (kind.of(str(error), _Addition(explain)),)
    else:
        own = getattr(error, attribute)
        is_argument = isinstance(error, ImportError)  # which prints its `args` for such a `msg`
        message = (_Argument if is_argument else _Message).of(own, _Addition(explain))
        setattr(error, attribute, message)
        # The arguments are what is pickled.
        arguments = [message if each is own else each for each in error.args]
        error.args = (message,) if is_argument else tuple(arguments)
