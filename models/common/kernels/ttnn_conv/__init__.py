"""ttnn's conv2d."""
