"""From one table to its best model, within a time budget. Start at picker.py."""
