"""Plans from fixes, writes, verifies, publishes. It knows no finding code and no version."""
