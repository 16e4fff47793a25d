"""Metrics, intervals, figures and the report. Arrays and tables in."""
