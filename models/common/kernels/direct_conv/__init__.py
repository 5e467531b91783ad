"""ttport's conv. The README here has a worked example."""
