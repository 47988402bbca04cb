"""Every way of showing a Report."""
