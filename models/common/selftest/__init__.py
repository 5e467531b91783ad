"""Exact checks of ttport's kernels on a device, and what a card's result means for later runs."""
