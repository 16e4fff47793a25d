"""The report's figures. Each takes result tables and returns a `Drawing`, or None if they hold nothing for it."""
