"""Each command that reads a file, at and beyond its input limit, with bounded memory and time."""

import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.limits import inputs
from benchmarks.limits.inputs import MAX_DURATION_S, MAX_MEMORY_BYTES, MAX_REJECTION_S, MB
from benchmarks.processes import PYTHON
from benchmarks.results import BenchmarkResult, build_limit_result, check_result

_ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
_IMPORT = "history import {} --dry-run"
_ONE_FILE = "history import {}.d --ports {} --dry-run"
# The arguments, the file's content, and part of the expected error message ("" for success).
_CASES: dict[str, tuple[str, Callable[[], str], str]] = {
    "device list of 20,000": ("device import {}", lambda: inputs.generate_device_list(20_000), ""),
    "device list of 20,001": (
        "device import {}",
        lambda: inputs.generate_device_list(20_001),
        "at most",
    ),
    "device list over 5 MB": ("device import {}", lambda: "x" * 6 * MB, "at most"),
    "trace of 64 hops": ("path {}", lambda: inputs.generate_hops(64), ""),
    "trace of 100,000 lines": ("path {}", lambda: inputs.generate_hops(100_000), "at most"),
    "trace of nested JSON": ("path {}", lambda: "[" * 200_000, "a line has over"),
    "capture that is none": ("flows inspect {}", lambda: "x" * 100 * MB, "not a pcap"),
    "names of 20,000 prefixes": ("flows names {}", lambda: inputs.generate_prefixes(20_000), ""),
    "names of 100,000 prefixes": (
        "flows names {}",
        lambda: inputs.generate_prefixes(100_000),
        "at most",
    ),
    "filter 10,000 deep": (f"flows query {'(' * 10_000}any{')' * 10_000}", str, "5,000 words"),
    "mrtg.cfg of 150,000 targets": (_IMPORT, lambda: inputs.generate_mrtg_targets(150_000), ""),
    "mrtg.cfg over 200 MB": (_IMPORT, lambda: "#" * 201 * MB, "at most"),
    "mrtg.cfg that includes itself": (_IMPORT, lambda: "Include: input\n", "itself"),
    "list of 200,000 ports": (
        _ONE_FILE,
        lambda: (
            "hostname,port_id,ifName\n"
            + "".join(f"sw{n // 50},{n},Gi{n}\n" for n in range(200_000))
        ),
        "",
    ),
    "XML that expands without end": (
        "history import {} --link box-0 Te1/0/1",
        lambda: f'<!DOCTYPE rrd [<!ENTITY e0 "lol">{_ENTITIES}]><rrd>&e11;</rrd>',
        "not complete xml",
    ),
    "series of a century": (
        "series box-0 Te1/0/1 --from 1991-01-01 --to 2090-01-01 --points 9999999",
        str,
        "",
    ),
}


def measure_limits(temp_directory: Path) -> Iterator[BenchmarkResult]:
    path = temp_directory / "input"
    environment = {"PEAKHOLD_DATA_DIR": str(temp_directory / "limits")}
    Path(f"{path}.d").mkdir()
    subprocess.run(
        [*PYTHON, "benchmarks.limits.create_site", temp_directory / "limits"], check=True
    )
    for name, (arguments, content, expected_error) in reversed(_CASES.items()):
        path.write_text(content())
        command = [*PYTHON, "config.cli", *arguments.replace("{}", str(path)).split()]
        limit_prefix = ["prlimit", f"--data={MAX_MEMORY_BYTES}", "timeout", str(MAX_DURATION_S)]
        started_at = time.time()
        result = subprocess.run(
            [*limit_prefix, *command], env=environment, capture_output=True, text=True, check=False
        )
        stderr = result.stderr.strip()
        is_rejected = (
            result.returncode == 1 and "\n" not in stderr and expected_error in stderr.lower()
        )
        check_result(
            is_rejected if expected_error else not result.returncode,
            f"{name}: {result.returncode} {stderr[-300:]}",
        )
        yield build_limit_result(
            name,
            "s",
            time.time() - started_at,
            MAX_REJECTION_S if expected_error else MAX_DURATION_S,
        )
