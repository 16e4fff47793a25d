"""The demo corpus: synthetic two-party calls."""
