"""What each peer, address and message costs at full size, and at a tenth of it."""

import argparse
import re
from dataclasses import dataclass

import common
import crowd
import full_node

PROVIDERS = ("weft", "shm", "tcp")
RUNS = 3
# A table that doubles may be half empty, and ten times the data fits the caches less well.
GROWTH_MAX = 2.0
# The heap's pages move by this much for each client, with none of them kept.
NEGLIGIBLE_BYTES = 32
# The hash table of mailboxes, which a few hundred clients have touched all of.
DIRECTORY_BYTES = 320 << 10


@dataclass(frozen=True)
class Row:
    case: str
    title: str
    count: int
    bytes_max: int = 0
    only_on: tuple[str, ...] = PROVIDERS
    links: str = ""


ROWS = [
    Row("endpoints", "idle endpoint", 1000, 256 << 10),
    Row("peers", "local peer", 1024, only_on=("weft", "shm")),
    Row("peers", "tcp peer", 1024, 4 << 10, ("weft", "tcp"), "tcp"),
    Row("addresses", "unused address", 100_000, 128),
    Row("posted", "posted receive", 100_000),
    Row("unexpected", "unexpected message", 100_000),
    Row("clients", "client that leaves", 5000, NEGLIGIBLE_BYTES + DIRECTORY_BYTES // 5000),
]


def measure(options: argparse.Namespace, row: Row, provider: str, count: int) -> dict[str, float]:
    library = common.weft_library(options)
    output = common.run([options.scale_program, "--require-weft", "-p", provider,
                         f"scale/{row.case}"],
                        {"LD_LIBRARY_PATH": str(library.parent), "SCALE_COUNT": str(count),
                         "FI_WEFT_LINKS": row.links}, 700)
    if not (loaded := re.search(r"^library (.*), version", output, re.M)) or "\nPASS " not in output:
        raise common.RunFailed(output.strip())
    common.require_library(loaded[1], library)
    return {name: float(value) for name, value in re.findall(r"^figure (\w+) (.*)", output, re.M)}


def show(title: str, times: list[float], sizes: list[float], bytes_max: int) -> bool:
    met = times[1] <= GROWTH_MAX * times[0]
    if sizes:
        met &= sizes[1] <= max(GROWTH_MAX * sizes[0], NEGLIGIBLE_BYTES)
        met &= not bytes_max or sizes[1] < bytes_max
    memory = "".join(f"{size:9.0f}" for size in sizes)
    print(f"{title:34}{times[0]:9.0f}{times[1]:9.0f}{memory:18}{bytes_max or '':>9}  "
          f"{'met' if met else 'MISSED'}", flush=True)
    return met


def report_row(options: argparse.Namespace, row: Row, provider: str) -> bool:
    """Other work on the machine can only add time, so the least counts; and the most memory."""
    runs = [[measure(options, row, provider, count) for count in (row.count // 10, row.count)]
            for _ in range(RUNS)]

    def least(name: str) -> list[float]:
        return [min(run[size][name] for run in runs) for size in (0, 1)]

    met = show(f"{provider:5}{row.title}, {row.count:,}", least("ns"),
               [max(run[size]["bytes"] for run in runs) for size in (0, 1)], row.bytes_max)
    if "poll" in runs[0][0]:
        met &= show("       an empty poll among them", least("poll"), [], 0)
    return met


def report(options: argparse.Namespace) -> bool:
    """Measure and print. Return whether every row meets its targets."""
    rows = [row for row in ROWS if options.only in row.title]
    if rows:
        print(f"{'':34}{'CPU ns each':>18}{'bytes each':>18}\n"
              f"{'':34}{'tenth':>9}{'full':>9}{'tenth':>9}{'full':>9}{'limit':>9}")
    return all([*(report_row(options, row, provider) for row in rows for provider in row.only_on),
                full_node.report(options), crowd.report(options)])
