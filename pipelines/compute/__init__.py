"""Where work runs: on Dask, or in worker processes."""
