"""Leaderboards, comparisons and their statistics."""
