"""A network as a list of small ops, traced from its torch module."""
