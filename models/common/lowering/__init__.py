"""From a graph and its plan to a flat list of ttnn calls."""
