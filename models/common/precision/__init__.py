"""Judging outputs, and choosing number formats for them."""
