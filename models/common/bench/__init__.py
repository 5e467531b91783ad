"""Throughput: measured on a card, counted on the simulator, or estimated."""
