"""CPU and memory usage of a process tree."""

import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    timestamp: float
    cpu_s: Counter[str]
    megabytes: Counter[str]  # PSS, so that shared pages count once


def get_process_name(process: psutil.Process) -> str:
    command_line = " ".join(process.cmdline())
    names_by_keyword = {
        "gunicorn": "web",
        "celery": "worker",
        " serve ": "serve",
    }
    return next(
        (name for keyword, name in names_by_keyword.items() if keyword in command_line),
        command_line.strip().rpartition(" ")[2],
    )


def find_serve_process() -> psutil.Process:
    return next(child for child in psutil.Process().children() if "serve" in child.cmdline())


def read_usage(serve: psutil.Process) -> Usage:
    usage = Usage(time.time(), Counter(), Counter())
    for process in (serve, *serve.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            usage.cpu_s[get_process_name(process)] += sum(process.cpu_times()[:4])  # type: ignore[assignment]
            usage.megabytes[get_process_name(process)] += process.memory_full_info().pss // 10**6
    return usage
