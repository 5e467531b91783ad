"""ttport's own max pool, which gathers its windows in bands as the direct conv does."""
