"""Data sets in memory, their splits and their preprocessing."""
