"""Which job starts when, and what follows from its end."""
