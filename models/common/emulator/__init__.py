"""The torch backend: a graph in the number formats of its plan."""
