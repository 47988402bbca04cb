"""Compile a model by one recipe, then build, check and time its engine."""
