"""What can be known about a graph without running it: types, shapes and data flow."""
