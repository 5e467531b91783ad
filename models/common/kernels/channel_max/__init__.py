"""The largest of each pixel's channels, for softmax and argmax."""
