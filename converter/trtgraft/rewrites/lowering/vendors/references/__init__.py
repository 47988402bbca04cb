"""What each plugin computes, in plain NumPy. The validator judges the rules by these functions."""
