"""Files that the package writes. Each appears whole or not at all."""
