"""Replace random operators with a seeded generator."""
