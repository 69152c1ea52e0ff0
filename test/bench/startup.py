"""The time from loading a library to its first endpoint, each in a new process."""

import argparse
import statistics

import common

TARGET_MS = 10.0


def report(options: argparse.Namespace) -> bool:
    """Measure in turns, and print. Return whether the drop-in meets its target."""
    drop_in, plugins = common.weft_library(options), common.plugin_path(options)
    nowhere = str(options.prefix / "include")
    rows = {f"drop-in, {name}": (drop_in, name, nowhere) for name in ("weft", "tcp", "shm")}
    rows["stock, tcp"] = (options.stock, "tcp", nowhere)
    rows["stock, tcp, idle plugin"] = (options.stock, "tcp", plugins)
    rows["stock, weft plugin"] = (options.stock, "weft", plugins)
    times: dict[str, list[float]] = {title: [] for title in rows}
    for _ in range(options.runs):
        for title, (library, provider, path) in rows.items():
            times[title].append(float(common.run([options.startup_program, library, provider],
                                                 {"FI_PROVIDER_PATH": path})))
    met = True
    for title, samples in times.items():
        low, median, high = statistics.quantiles(samples)
        verdict = ""
        if rows[title][0] == drop_in:
            met &= median <= TARGET_MS
            verdict = f"  target {TARGET_MS:.0f} ms {'met' if median <= TARGET_MS else 'MISSED'}"
        print(f"{title:26}{median:8.2f} ms ±{(high - low) / 2:.2f}{verdict}")
    return met
