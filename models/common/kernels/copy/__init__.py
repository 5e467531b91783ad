"""ttport's copy: every reshard, concat, split, upsample and spill."""
