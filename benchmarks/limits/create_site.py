"""Creates a site with one device, in the data directory that is the first argument.

It runs as a separate process, because Django's settings can be loaded only once per process.
"""

import sys
from pathlib import Path

from benchmarks import campus_site, temp_site
from collectors.clock import Clock

if __name__ == "__main__":
    temp_site.create_site(Path(sys.argv[1]), Clock())
    campus_site.add_devices(1, 1e9)
