#!/usr/bin/env python3
"""The same program as the installed `peakhold`."""

from config.cli import main

if __name__ == "__main__":
    main()
