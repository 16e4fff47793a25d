"""Whisper's encoder, and a way to spare most of the work on its padding."""
