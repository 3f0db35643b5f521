"""`python -m bfr_gpu` is the `bfr-gpu` command."""

import sys

from bfr_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main())
