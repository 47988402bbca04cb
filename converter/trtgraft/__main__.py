"""`python -m trtgraft`."""

from trtgraft.cli import main

main()
