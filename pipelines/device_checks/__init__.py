"""The parts of `selftest`. They import only torch, transformers, numpy and what those need."""
