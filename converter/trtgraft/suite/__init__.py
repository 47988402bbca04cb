"""Many models at once, for CI: the suite file, the run, shards and baselines."""
