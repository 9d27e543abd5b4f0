"""Measures the wall time and the peak memory of `trailrank` commands. Requires Linux."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

EXECUTABLE = Path(sys.executable).with_name("trailrank")

# A child process inherits its parent's peak memory, so a small intermediate process starts and measures the command.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_GIGABYTES_PER_KIBIBYTE = 1024 / 10**9
_RESET_PEAK_MEMORY = "5"
"""The value for /proc/PID/clear_refs that resets the peak resident set size."""


class Measurement(NamedTuple):
    seconds: float
    peak_gigabytes: float
    note: str = ""


def measure_command(*arguments: object, environment: Mapping[str, str] | None = None) -> Measurement:
    """Run `trailrank` with `arguments` in a new process, with `environment` added to the current variables."""
    command = [sys.executable, "-S", "-c", _MEASUREMENT_SCRIPT, EXECUTABLE, *map(str, arguments)]
    start_time = time.perf_counter()
    peak_kibibytes = int(subprocess.check_output(command, env={**os.environ, **(environment or {})}))
    return Measurement(time.perf_counter() - start_time, peak_kibibytes * _GIGABYTES_PER_KIBIBYTE)


def read_and_reset_peak_gigabytes(pid: int) -> float:
    """Return the peak resident memory of process `pid` since the previous call, or since it started."""
    status_lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    Path(f"/proc/{pid}/clear_refs").write_text(_RESET_PEAK_MEMORY)
    peak_line = next(line for line in status_lines if line.startswith("VmHWM:"))
    _label, peak_kibibytes, _unit = peak_line.split()
    return int(peak_kibibytes) * _GIGABYTES_PER_KIBIBYTE
