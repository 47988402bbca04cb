"""Searches over recipes. Each proposes recipes to `evaluate` and picks among the results."""
