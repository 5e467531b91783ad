"""Standalone scripts in plain ttnn."""
