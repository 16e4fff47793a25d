"""The parts of `probe`. Each says which results it wants, and how to make them."""
