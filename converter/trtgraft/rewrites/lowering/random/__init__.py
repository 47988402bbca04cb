"""Random operators, as a seeded generator."""
