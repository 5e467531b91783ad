"""ttport's element-wise kernel, which also changes layouts and number formats."""
