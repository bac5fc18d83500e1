"""Reading and writing files, with no knowledge of what the store keeps in them. Nothing here unpickles."""
