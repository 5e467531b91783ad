"""ttnn's max and average pools."""
