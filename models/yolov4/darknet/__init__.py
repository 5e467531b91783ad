"""What comes in darknet's formats: networks, weights and class names, and synthetic weights to stand in."""
