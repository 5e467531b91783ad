"""Runs a program on the host, shard by shard, from its real tables and packed weights."""
