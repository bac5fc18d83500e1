"""From features, wherever they are, to the prepared frames of items."""
