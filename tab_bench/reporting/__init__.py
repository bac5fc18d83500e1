"""Draws what `eval` computes: plots, tables and one page."""
