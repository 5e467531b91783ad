"""What is true of each board and chip."""
