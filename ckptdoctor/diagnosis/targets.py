"""The targets that the options name."""

import threading

from ckptdoctor.diagnosis.options import Options
from ckptdoctor.environments import installed
from ckptdoctor.environments.environment import Target
from ckptdoctor.remote.index import GetIndex


def _installed(options: Options) -> tuple[Target, ...]:
    if options.python is not None:
        return (installed.target_of(options.python),)
    return () if options.targets else (installed.default(),)


class Targets:
    """Asks the interpreter in the background, so that its start overlaps with our imports."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.answer: tuple[Target, ...] | Exception = ()
        self.asking = threading.Thread(target=self._ask, daemon=True)
        self.asking.start()

    def _ask(self) -> None:
        try:
            self.answer = _installed(self.options)
        except Exception as error:
            self.answer = error

    def get(self, index: GetIndex) -> tuple[Target, ...]:
        self.asking.join()
        if isinstance(self.answer, Exception):
            raise self.answer
        if not self.options.targets:
            return self.answer
        from ckptdoctor.environments import declared

        return (*self.answer, *(declared.target_of(spec, index) for spec in self.options.targets))
