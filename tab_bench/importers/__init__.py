"""Every source becomes a DataFrame, and `frame.py` alone makes tasks."""
