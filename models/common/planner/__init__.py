"""Chooses every layer's sharding: what each choice needs of L1, what it costs, and the search over them."""
