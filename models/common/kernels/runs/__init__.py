"""Copies over the NoC that a table drives. The copy kernel and the direct conv share them."""
