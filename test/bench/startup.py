"""The time from starting a process to its first message, between two endpoints of its own."""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

import common
import contenders

TARGET_MS = 10.0


def milliseconds(program: Path, library: Path, provider: str, plugins: str) -> float:
    settings = {**os.environ, "LD_LIBRARY_PATH": str(library.parent), "FI_PROVIDER_PATH": plugins}
    start = time.monotonic()
    done = subprocess.run([program, provider, "inject", "8", "1"], env=settings, timeout=60,
                          capture_output=True, text=True, check=False)
    if done.returncode:
        raise common.RunFailed(done.stderr)
    end, loaded = done.stdout.splitlines()
    common.require_library(loaded, library)
    return 1000 * (float(end) - start)


def report(options: argparse.Namespace) -> bool:
    """Measure in turns, and print. Return whether the drop-in meets its target."""
    drop_in, plugins = common.weft_library(options), common.plugin_path(options)
    program = contenders.steps()
    nowhere = str(options.prefix / "include")
    rows = {f"drop-in, {name}": (drop_in, name, nowhere) for name in ("weft", "tcp", "shm")}
    rows["stock, tcp"] = (options.stock, "tcp", nowhere)
    rows["stock, tcp, idle plugin"] = (options.stock, "tcp", plugins)
    rows["stock, weft plugin"] = (options.stock, "weft", plugins)
    times: dict[str, list[float]] = {title: [] for title in rows}
    for _ in range(options.runs):
        for title, (library, provider, path) in rows.items():
            times[title].append(milliseconds(program, library, provider, path))
    print("\nto the first message")
    met = True
    for title, samples in times.items():
        low, median, high = statistics.quantiles(samples)
        verdict = ""
        if rows[title][0] == drop_in:
            met &= median <= TARGET_MS
            verdict = f"  target {TARGET_MS:.0f} ms {'met' if median <= TARGET_MS else 'MISSED'}"
        print(f"{title:26}{median:8.2f} ms ±{(high - low) / 2:.2f}{verdict}")
    return met
