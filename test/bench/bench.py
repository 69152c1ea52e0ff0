"""Weft beside its peers: the same loops, in turns, in one run. With no part named, the first three."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import apps
import common
import contenders
import instructions
import overlap
import peers
import scale
import startup
import sweep
import threads
import through_mpi
import top
import work

PARTS: dict[str, tuple[Callable[[argparse.Namespace], bool], str]] = {
    "peers": (peers.headline, "against libfabric, UCX, Open MPI and the machine's limit"),
    "sizes": (sweep.report, "the same at every size, from 1 B to 16 MiB"),
    "growth": (peers.idle_peers, "latency beside idle peers"),
    "mpi": (through_mpi.report, "weft-run mpirun beside plain mpirun, for each MPI and with hpcc"),
    "apps": (apps.report, "the same for LAMMPS and GROMACS, whose results must be equal"),
    "overlap": (overlap.report, "transfers while the application computes, and what that costs"),
    "threads": (threads.report, "FI_THREAD_SAFE, with one thread and with two"),
    "startup": (startup.report, "the time to a first message, and what an idle plugin adds"),
    "instructions": (instructions.report, "count instructions, which hardly vary"),
    "scale": (scale.report, "time and memory with many ranks, peers, addresses and messages"),
    "top": (top.report, "what weft-top costs a job, and how soon it explains a large one"),
    "layers": (peers.layers, "rxm, rxd and mrail"),
    "plugin": (peers.plugin, "Weft as a plugin of stock libfabric, against the drop-in"),
    "verbs": (work.report, "count the work that verbs does for each message, on Soft-RoCE"),
}


def main() -> int:
    parser = common.parser(__doc__)
    for name, (_, meaning) in PARTS.items():
        parser.add_argument(f"--{name}", action="store_true", help=meaning)
    parser.add_argument("--runs", type=int, default=11, help="runs of each contender in a row")
    parser.add_argument("--time", type=int, default=45, help="milliseconds for each run")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this in them")
    parser.add_argument("--ranks", type=int, default=256, help="the most ranks in a job of --scale or --top")
    parser.add_argument("--plots", type=Path, default=contenders.TOP / "build/bench", metavar="DIR",
                        help="where --sizes draws its SVG files (default: build/bench)")
    parser.add_argument("--scale-program", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.runs < 3 or options.time < 3:
        parser.error("--runs and --time must be at least 3")
    if not options.plots.is_dir() and options.plots != parser.get_default("plots"):
        parser.error(f"--plots: there is no directory {options.plots}")
    chosen = [name for name in PARTS if getattr(options, name)] or list(PARTS)[:3]
    common.take_reno()
    try:
        print(f"machine: {common.machine()}\npeers:   {common.stock_name(options)}")
        if {"peers", "sizes", "threads"} & set(chosen):
            print(f"         {contenders.describe()}")
        return 0 if all([PARTS[name][0](options) for name in chosen]) else 1
    except common.RunFailed as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    sys.exit(main())
