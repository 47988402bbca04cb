"""Find the node behind a wrong output, or the few nodes behind a failed build."""
