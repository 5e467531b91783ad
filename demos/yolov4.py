"""The same as `ttport detect`. Without an input, it shows bundled photos."""

import sys

from ttport.cli.main import main

if __name__ == "__main__":
    main(["detect", *sys.argv[1:]])
