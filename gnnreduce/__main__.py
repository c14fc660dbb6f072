"""`python -m gnnreduce`."""

import sys

from gnnreduce.cli import main

if __name__ == "__main__":
    sys.exit(main())
