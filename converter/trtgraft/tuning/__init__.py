"""Searches over recipes. Each only proposes recipes to `evaluate`, and picks among the results."""
