"""The inputs to check: read from the user, or generated to suit the model."""
