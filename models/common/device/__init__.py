"""Runs a lowered program on a card, the simulator or the mock. Only this package imports ttnn."""
