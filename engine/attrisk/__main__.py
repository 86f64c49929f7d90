"""`python -m attrisk`."""

from attrisk.cli.main import main

main()
