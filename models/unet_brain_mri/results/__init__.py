"""From probabilities to masks, measures and files."""
