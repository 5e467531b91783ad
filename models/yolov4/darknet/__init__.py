"""What comes in darknet's formats: weights, anchors and class names, and synthetic weights to stand in."""
