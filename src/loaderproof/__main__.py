"""``python -m loaderproof``."""

import sys

from loaderproof.cli import main

if __name__ == "__main__":
    sys.exit(main())
