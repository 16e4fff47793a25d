"""Word error rates, paired tests and tag scores, with their summaries and figures."""
