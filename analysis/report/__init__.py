"""The report: its opening answer, tables, figures and page."""
