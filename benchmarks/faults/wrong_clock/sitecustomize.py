"""Offsets the wall clock of each Python process that has this directory on its path.

libfaketime would work for any program, but it breaks `time.sleep`.
"""

import mmap
import os
import time

_offset = mmap.mmap(os.open(os.environ["BENCH_CLOCK"], os.O_RDWR), 8)
_true_time = time.time
time.time = lambda: _true_time() + int.from_bytes(_offset[:], signed=True)
