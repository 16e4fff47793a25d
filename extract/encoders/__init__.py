"""Frozen speech encoders. Everything in here imports torch."""
