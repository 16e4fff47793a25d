"""The torch models of the three ASR experiments, and the training loop and decoders that they share."""
