"""The run folder: its files, its locks, and what made what in it."""
