"""All that calls ttnn. It needs only ttnn and numpy, so it runs in whichever Python has them."""
