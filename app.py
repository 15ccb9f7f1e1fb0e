"""The same as `playground serve`. Hugging Face Spaces runs this file."""

import sys

from playground.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
