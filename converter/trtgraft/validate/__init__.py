"""Compare a rewritten graph, or an engine, with the original model."""
