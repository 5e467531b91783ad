"""Photos and video: finding, reading and framing them, drawing on them, and the bundled samples."""
