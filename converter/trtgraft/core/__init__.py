"""Plain data types, errors and syntax. Light to import, so that the command line starts fast."""
