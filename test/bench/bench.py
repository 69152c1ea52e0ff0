"""Weft beside stock libfabric: the same weft-perf binary, alternating, in one run."""

import argparse
import json
import shlex
import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import common
import scale
import startup
import work

# Two distances are the same if they differ by less than this factor.
SAME_DISTANCE = 1.25


@dataclass(frozen=True)
class Row:
    title: str
    work: str
    size: int
    ours: str
    theirs: str
    target: float
    options: tuple[str, ...] = ()
    links: str = ""
    # Weft against itself: for each side, a shell command that starts its network and settings.
    setups: tuple[str, str] | None = None


ROWS = [
    Row("on-node latency, 8 B", "latency", 8, "weft", "shm", 1.2),
    Row("on-node rate, 8 B", "rate", 8, "weft", "shm", 1.2),
    Row("on-node bandwidth, 1 MiB", "bandwidth", 1 << 20, "weft", "shm", 1.2),
    Row("tcp latency, 8 B", "latency", 8, "tcp", "tcp", 1.0),
    Row("tcp rate, 8 B", "rate", 8, "tcp", "tcp", 1.0, ("--completions",)),
    Row("tcp bandwidth, 1 MiB", "bandwidth", 1 << 20, "tcp", "tcp", 1.0),
]

RXM, RXD = "tcp;ofi_rxm", "udp;ofi_rxd"
LOSS = ("nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; };"
        " add rule inet loss in meta l4proto udp numgen random mod 100 < %d drop'")
ETHERNET = "ip link set lo mtu 1500"
SHAPE = f"{shlex.quote(str(Path(__file__).parent.parent / 'scripts/shape-rails'))} 2gbit 2gbit"

LAYER_ROWS = [replace(row, title=row.title.replace("tcp", name[-3:]), ours=name, theirs=name,
                      target=1.0 if row.work == "bandwidth" else 1.2)
              for name in (RXM, RXD) for row in ROWS if row.ours == "tcp"]
LAYER_ROWS += [Row(f"{name[-3:]} rate, 8 B injects", "rate", 8, name, name, 0.0)
               for name in (RXM, RXD)]
SELF_ROWS = [
    Row("rxd, 1% loss to none", "bandwidth", 1 << 20, RXD, RXD, 0.5, setups=(LOSS % 1, LOSS % 0)),
    Row("the same at MTU 1500", "bandwidth", 1 << 20, RXD, RXD, 0.5,
        setups=(f"{ETHERNET}; {LOSS % 1}", f"{ETHERNET}; {LOSS % 0}")),
    Row("rxd, 5% loss at MTU 1500", "bandwidth", 1 << 20, RXD, RXD, 0.0,
        setups=(f"{ETHERNET}; {LOSS % 5}", f"{ETHERNET}; {LOSS % 0}")),
    Row("two rails to one, 2 Gb/s", "bandwidth", 1 << 20, "ofi_mrail", "ofi_mrail", 1.8,
        setups=(f"{SHAPE}; export FI_OFI_MRAIL_ADDR=127.0.0.1,127.0.0.2",
                f"{SHAPE}; export FI_OFI_MRAIL_ADDR=127.0.0.1")),
]

# The plugin in stock libfabric against the drop-in. The two run the same code, so noise is allowed.
PLUGIN_ROWS = [replace(row, ours="weft", theirs="weft", target=0.9,
                       links="tcp" if row.ours == "tcp" else "") for row in ROWS]


@dataclass(frozen=True)
class Sample:
    value: float
    unit: str
    distance: float


def same(a: float, b: float) -> bool:
    return max(a, b) <= SAME_DISTANCE * min(a, b)


def measure(options: argparse.Namespace, row: Row, ours: bool) -> Sample | None:
    """Run once. Return None if the CPUs were moved meanwhile."""
    on_weft = ours != options.plugin or row.setups
    library = common.weft_library(options) if on_weft else options.stock
    network = ["unshare", "-rn", "sh", "-ec",
               f'PATH=$PATH:/usr/sbin; ip link set lo up; {row.setups[not ours]}; exec "$@"',
               "sh"] if row.setups else []
    plugins = common.plugin_path(options) if options.plugin else ""
    report = json.loads(common.run(
        [*network, options.prefix / "bin/weft-perf", "--json", "--time", str(options.time),
         "--sizes", str(row.size), "--provider", row.ours if ours else row.theirs, *row.options,
         row.work],
        {"LD_LIBRARY_PATH": str(library.parent), "FI_WEFT_LINKS": row.links,
         **({"FI_PROVIDER_PATH": plugins} if plugins else {})}))
    common.require_library(report["library"], library)
    result = report["results"][0]
    before, after = result["distance_ns"]
    return Sample(result["value"], result["unit"], before) if same(before, after) else None


def at_one_distance(sides: list[list[Sample]]) -> list[list[Sample]]:
    """Keep the samples around the distance at which both contenders have the most."""
    groups = [[[sample for sample in side if same(sample.distance, centre.distance)]
               for side in sides] for centre in sides[0]]
    return max(groups, key=lambda group: min(map(len, group)), default=[[], []])


def collect(options: argparse.Namespace, row: Row) -> list[list[Sample]]:
    """Return Weft's samples and stock's, taking turns at going first."""
    sides: list[list[Sample]] = [[], []]
    for turn in range(5 * options.runs):
        for side in (turn % 2, 1 - turn % 2):
            if sample := measure(options, row, ours=side == 0):
                sides[side].append(sample)
        if min(map(len, at_one_distance(sides))) >= options.runs:
            break
    return at_one_distance(sides)


def median(samples: list[Sample]) -> float:
    return statistics.median(sample.value for sample in samples)


def describe(samples: list[Sample]) -> str:
    """The median, and half the range between the quartiles."""
    low, _, high = statistics.quantiles([sample.value for sample in samples])
    return f"{median(samples):.3g} {samples[0].unit} ±{50 * (high - low) / median(samples):.0f}%"


def report(options: argparse.Namespace, row: Row) -> bool:
    """Measure and print one row. Return whether it meets its target."""
    ours, theirs = collect(options, row)
    if min(len(ours), len(theirs)) < 3:
        print(f"{row.title:26}no figure: the CPUs never stayed at one distance", flush=True)
        return False
    ratio = common.lead(row.work, median(ours), median(theirs))
    distance = statistics.median(sample.distance for sample in ours + theirs)
    target = f"{row.target:.1f}" if row.target else "none"
    verdict = "MISSED" if ratio < row.target else "met" if row.target else ""
    print(f"{row.title:26}{describe(ours):>17}{describe(theirs):>17}{ratio:8.2f}{target:>8}"
          f"{distance:8.0f} ns  {verdict}", flush=True)
    return ratio >= row.target


def report_table(options: argparse.Namespace, first: str, second: str, rows: list[Row]) -> bool:
    rows = [row for row in rows if options.only in row.title]
    if rows:
        print(f"{'':26}{first:>17}{second:>17}{'lead':>8}{'target':>8}{'distance':>11}")
    return all([report(options, row) for row in rows])


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, default=15, help="runs of each contender in a row")
    parser.add_argument("--time", type=int, default=60, help="milliseconds for each run")
    parser.add_argument("--plugin", action="store_true",
                        help="compare Weft as a plugin of stock libfabric with the drop-in")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this in them")
    parser.add_argument("--startup", action="store_true",
                        help="measure the time to a first endpoint, and what an idle plugin adds")
    parser.add_argument("--verbs", action="store_true",
                        help="count the work that verbs does for each message, on Soft-RoCE")
    parser.add_argument("--scale", action="store_true",
                        help="measure what each peer, address and message costs among very many")
    parser.add_argument("--scale-program", help=argparse.SUPPRESS)
    parser.add_argument("--startup-program", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.runs < 3:
        parser.error("--runs must be at least 3")
    print(f"machine: {common.machine()}\nstock:   {common.stock_name(options)}\n")
    first, second = ("plugin", "drop-in") if options.plugin else ("Weft", "stock")
    try:
        if options.startup:
            return 0 if startup.report(options) else 1
        if options.scale:
            return 0 if scale.report(options) else 1
        if options.verbs:
            return 0 if work.report(options) else 1
        tables = [(first, second, PLUGIN_ROWS)] if options.plugin else [
            (first, second, ROWS + LAYER_ROWS), ("Weft", "Weft", SELF_ROWS)]
        return 0 if all([report_table(options, *table) for table in tables]) else 1
    except common.RunFailed as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    sys.exit(main())
