"""Races: the verdict of the full benchmark from a random part of it. docs/racing-proof.md has the argument."""
