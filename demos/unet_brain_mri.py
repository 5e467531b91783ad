"""The same as `ttport segment`."""

import sys

from ttport.cli.main import main

if __name__ == "__main__":
    main(["segment", *sys.argv[1:]])
