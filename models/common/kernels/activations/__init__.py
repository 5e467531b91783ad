"""Element-wise functions for the vector unit. The map kernel and the direct conv share them."""
