"""Looking after a store: its status, its algorithms, and what killed commands leave."""
