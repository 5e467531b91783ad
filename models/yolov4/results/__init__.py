"""The files that `ttport detect` writes."""
