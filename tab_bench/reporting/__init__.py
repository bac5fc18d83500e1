"""Draws what `ranking` and `racing` compute. Start at report.py; tables.py and plots.py list what a report holds."""
