"""What `extract` and `audit` put in a cache."""
