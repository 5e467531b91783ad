"""Photos: reading them, drawing on them, and the bundled samples."""
