"""Formulas that several families of rewrites share."""
