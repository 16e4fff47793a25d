"""The three ASR experiments, and the commands beside them."""
