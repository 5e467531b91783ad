"""A lowered network as plain data, and the order in which a device is given it.

The worker imports `calls`, `program` and `runner`, so those need nothing but numpy.
"""
