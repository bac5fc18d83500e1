"""Which jobs an algorithm still needs."""
