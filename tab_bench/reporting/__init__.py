"""Draws what `ranking` computes: plots, tables and one page."""
