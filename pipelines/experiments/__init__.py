"""The parts of `probe`. Each plans the work that is not yet done, as jobs for the scheduler."""
