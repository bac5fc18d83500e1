"""Other makers' models. They come in through the entry points in pyproject.toml, as those of any package do."""
