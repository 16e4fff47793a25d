"""New audio from old: spliced sounds and converted voices."""
