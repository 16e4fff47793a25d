"""Readers for each corpus format, and the rules that turn segments into cuts."""
