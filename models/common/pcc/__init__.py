"""Per-op comparison of a ported network with its float reference."""
