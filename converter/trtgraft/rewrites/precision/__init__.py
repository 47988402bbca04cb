"""Half precision, written into the graph: measure, choose, cast, and estimate the error."""
