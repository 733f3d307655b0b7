"""Runs a `peakhold` command on the fleet's fast clock: SPEED SINCE COMMAND."""

import sys

from benchmarks.fleet.model import FastClock
from config import cli
from monitoring.core import runtime

runtime.use_clock(FastClock(float(sys.argv.pop(1)), float(sys.argv.pop(1))))
cli.main()
