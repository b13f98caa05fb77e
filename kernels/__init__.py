"""Sources that the submissions are bundled from."""
