"""A reader for each annotation format. All yield the same recordings and segments."""
