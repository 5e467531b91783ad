"""Plans: which rewrites to apply, and a row of choices for each layer."""
