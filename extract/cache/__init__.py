"""The cache: one zarr array per stream and layer, and the record of what made each stream."""
