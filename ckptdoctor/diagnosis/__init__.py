"""Read, resolve, judge."""
