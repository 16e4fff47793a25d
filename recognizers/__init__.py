"""The place for speech recognisers that train on the cache. This release has none."""
