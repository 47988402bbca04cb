"""Nodes that become plugins: the built-in ones, and those of `--plugins`."""
