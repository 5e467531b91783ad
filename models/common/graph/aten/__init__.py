"""What each ATen op becomes in the graph."""

from . import elements, images, matrices, reductions, views  # noqa: F401  They fill the table.
from .handlers import HANDLERS

__all__ = ["HANDLERS"]
