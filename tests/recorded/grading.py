"""Grades a verdict against a real load. The tests and `tools/accuracy.py` share it."""

VERDICT_GRADES = ("right", "unknown", "wrong cause", "false alarm", "false loads")
CONVERSION_GRADES = ("rescued", "missed", "wrong output")


def grade(outcome, verdict, names_the_cause=True):
    """Any outcome but `loads` is a failure: an error, a crash, or other values than were saved."""
    if verdict not in ("loads", "fails", "unusable"):
        return "unknown"
    if (outcome == "loads") != (verdict == "loads"):
        return "false loads" if verdict == "loads" else "false alarm"
    return "right" if names_the_cause else "wrong cause"


def grade_conversion(outcome):
    """By the real load of the output. The outcome is None if none was written."""
    if outcome is None:
        return "missed"
    return "rescued" if outcome == "loads" else "wrong output"
