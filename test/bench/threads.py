"""What FI_THREAD_SAFE costs one thread, and what two threads share."""

import argparse
from dataclasses import replace
from pathlib import Path

import common
import contenders
import measure
import peers
import table
from contenders import STOCK, UCX, WEFT
from measure import Contender
from table import Row

MAIN = "test/bench/pairs/main.c"
WITHIN_5_PERCENT, WITHIN_NOISE = 0.95, 0.9


def one_thread(options: argparse.Namespace) -> bool:
    def at_level(level: str) -> Contender:
        program = contenders.compile_program(f"perf {level}", ("gcc",), f"-DPERF_THREADING={level}",
                                             *contenders.PERF, "-lfabric")
        return replace(contenders.weft(options, "weft"), name=level,
                       command=[program, "--provider", "weft"])

    pair = [at_level("FI_THREAD_SAFE"), at_level("FI_THREAD_DOMAIN")]
    return table.report(options, "one thread, on the node", [
        Row("latency, 8 B", pair, peers.LATENCY, WITHIN_5_PERCENT),
        Row("rate, 8 B", pair, peers.RATE, WITHIN_5_PERCENT)])


def on_ofi(name: str, library: Path, *arguments: str) -> Contender:
    return Contender(name, [contenders.on_ends("pairs", MAIN, "test/bench/pairs/fabric.c"), *arguments],
                     {"LD_LIBRARY_PATH": str(library.parent), "FI_SOCKETS_IFACE": "lo"}, library)


def rivals(options: argparse.Namespace, kind: str) -> list[Contender]:
    """Of stock's providers for this host, only sockets may have scalable endpoints."""
    providers = ("shm", "sockets") if kind == "contexts" else ("shm",)
    program = contenders.compile_program(
        "pairs ucx", ("gcc",), *(contenders.TOP / source for source in (
            MAIN, "test/bench/pairs/ucx.c", "src/tools/tool.c")), *contenders.ucx_flags())
    return [*(replace(on_ofi(STOCK, options.stock, provider, kind, level),
                      variant=f"{provider} FI_THREAD_{level.upper()}", optional=True)
              for provider in providers for level in ("safe", "completion")),
            Contender(UCX, [program, "sm,self"], contenders.UCX_SETTINGS,
                      next(contenders.ucx_home().glob("lib/**/libucp.so.0")))]


def two_threads(options: argparse.Namespace, kind: str) -> bool:
    def driven_by(processes: int, threads: int, contender: Contender) -> Contender:
        program, *arguments = contender.command
        return replace(contender, command=[program, str(processes), str(threads), str(options.time),
                                           *arguments])

    def report_rate(title: str, everyone: list[Contender], target: float) -> bool:
        return table.report_jobs(options, f"{kind}, {title}", everyone,
                                 measure.job("M/s", titles={"rate": "rate in all, 8 B"}), target,
                                 runs=options.runs)

    weft = on_ofi(WEFT, common.weft_library(options), "weft", kind, "safe")
    return all([
        report_rate("two threads", [driven_by(1, 2, one) for one in (weft, *rivals(options, kind))], 1.0),
        # Processes share nothing but the machine, whose two CPUs may be halves of one core.
        report_rate("sharing", [replace(driven_by(processes, threads, weft), name=name)
                                for name, processes, threads in (
            ("two threads", 1, 2), ("two processes", 2, 1), ("one thread", 1, 1))], WITHIN_NOISE)])


def report(options: argparse.Namespace) -> bool:
    """Measure and print. Return whether every row meets its target."""
    return all([one_thread(options), two_threads(options, "endpoints"), two_threads(options, "contexts")])
