"""What runs inside the user's program: the guard, safe saves and shards.

Everything here needs only the standard library and is valid from Python 3.6 on. It asks the rest
of ckptdoctor through one door, the command line's JSON (`doctor.py`).

This file holds the settings of the guards that are on: `guarding.py` adds and removes them, and
the code that it hooks into torch reads them. A module of their own would slow every start-up.
"""


class GuardSettings:
    is_from_run = False  # `ckptdoctor run` started the guard, so the program doesn't know of it

    def __init__(self, fix: "bool | None", target: "str | None") -> None:
        self.fix, self.target = fix, target


active_guards: "list[GuardSettings]" = []  # the innermost comes last


def fix_in_effect(asked: "bool | None" = None) -> bool:
    for guard in reversed(active_guards):
        if asked is None:
            asked = guard.fix
    return bool(asked)


def target_in_effect(asked: "str | None" = None) -> "str | None":
    choices = [asked] + [each.target for each in reversed(active_guards)]
    return next((choice for choice in choices if choice is not None), None)
