"""Passes that exist only for speed. `tune` keeps those that measure faster."""
