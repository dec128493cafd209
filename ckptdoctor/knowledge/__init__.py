"""What was measured in real releases: the tables, their lookup and their collector."""
