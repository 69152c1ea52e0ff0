"""Transfers while the application computes or polls elsewhere, and what that costs."""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

import common
import contenders
import measure
import peers
import table
from contenders import PLAIN, STOCK, WEFT, Mpi
from measure import Contender
from table import Row

LINKS = {"on the node": ("weft", "shm"), "over tcp": ("tcp", "tcp")}  # Weft's provider, and stock's.
STEPS = {"short-sends": "ten sends of 2 KiB", "long-send": "a send of 4 MiB",
         "long-receive": "a receive of 4 MiB", "get": "a get of 8 B", "put": "a put of 1 MiB"}
WRITES = {"first": "the first write, 8 B", "short": "a write of 8 B", "long": "a write of 1 MiB"}
HALOS = {"small": "2 KiB", "large": "2 MiB", "small-unequal": "2 KiB, unequal ranks",
         "large-unequal": "2 MiB, unequal ranks"}
EXCESS_MS = 5.0
LAUNCHES = 3
WITHIN_3_PERCENT, WITHIN_HALF_A_PERCENT = 0.97, 0.995


def rounds(options: argparse.Namespace) -> str:
    return str(-(-options.runs // LAUNCHES))


def report_waits(options: argparse.Namespace, title: str, everyone: list[Contender],
                 rows: dict[str, str], *arguments: str) -> bool:
    """Each row has a wait, and the transfer's own time. Only Weft's waits have a target."""
    if options.only not in title:
        return True
    samples = measure.in_turns(everyone, measure.job("ms", *arguments), LAUNCHES)
    print(f"\n{title}: ms of waiting, as median/worst (own time)\n"
          f"{'':22}{''.join(f'{one.name:>26}' for one in everyone)}  under {EXCESS_MS:g} ms more")
    met = True
    for row, meaning in rows.items():
        cells, missed = "", []
        for one in everyone:
            waits = [sample.value for sample in samples[row][one]]
            wait = statistics.median(waits)
            own = statistics.median(sample.value for sample in samples[f"{row}.own"][one])
            cells += f"{f'{wait:.3g}/{max(waits):.3g} ({own:.3g})':>26}"
            if one.name.startswith(WEFT) and wait - own >= EXCESS_MS:
                missed.append(one.name)
        print(f"{meaning:22}{cells}  {'MISSED by ' + ' and '.join(missed) if missed else 'met'}",
              flush=True)
        met &= not missed
    return met


def mpi_program(mpi: Mpi, name: str) -> Path:
    return contenders.on_mpi(name, mpi, f"test/mpi/{name}.c", "src/tools/pattern.c")


def plain(mpi: Mpi, program: Path, on_node: bool = True) -> Contender:
    """The MPI with no settings, or with only those that send its traffic over its own tcp."""
    if on_node:
        return Contender(PLAIN, contenders.launch(mpi, program, 2))
    return contenders.mpi_on_its_own(mpi, PLAIN, False, program)[0]


def waits_in_mpi(options: argparse.Namespace, mpi: Mpi) -> bool:
    program = mpi_program(mpi, "overlap")
    on_weft = [replace(contenders.mpi_on_weft(options, mpi, provider, program), name=f"{WEFT} {link}")
               for link, (provider, _) in LINKS.items()]
    return report_waits(options, f"waits, {mpi.name}", [plain(mpi, program), *on_weft], STEPS,
                        rounds(options), *STEPS)


def halos(options: argparse.Namespace, mpi: Mpi) -> bool:
    program = mpi_program(mpi, "halo")
    return all([table.report_jobs(
        options, f"halo {link}, {mpi.name.split(' from')[0]}",
        [contenders.mpi_on_weft(options, mpi, provider, program),
         *contenders.mpi_on_stock(options, mpi, stock, program),
         plain(mpi, program, provider == "weft")],
        measure.job("us", titles=HALOS), WITHIN_3_PERCENT, runs=max(3, options.runs // 2))
        for link, (provider, stock) in LINKS.items()])


def on_api(name: str, library: Path, provider: str) -> Contender:
    program = contenders.on_ends("progress", "test/bench/progress.c", "src/tools/perf/peer.c",
                                 "src/tools/meet.c", "src/tools/pattern.c")
    return Contender(name, [program, provider], {"LD_LIBRARY_PATH": str(library.parent)}, library)


def unpolled(options: argparse.Namespace) -> bool:
    everyone = [one for link, (provider, stock) in LINKS.items()
                for one in (on_api(f"{STOCK} {link}", options.stock, stock),
                            on_api(f"{WEFT} {link}", common.weft_library(options), provider))]
    return report_waits(options, "an unpolled endpoint", everyone, WRITES, "unpolled", rounds(options))


def with_and_without(weft: Contender) -> list[Contender]:
    return [weft, replace(weft, name="with no thread",
                          settings={**weft.settings, "FI_WEFT_PROGRESS_THREAD": "no"})]


def wake_ups(options: argparse.Namespace, title: str, weft: Contender) -> bool:
    if options.only not in title:
        return True
    figures = measure.job("", "idle", "1")(weft)
    count, threads = figures["wake-ups"][0].value, figures["threads"][0].value
    print(f"\n{title}: {count:.0f} wake-ups of {threads:.0f} threads, target 0  "
          f"{'MISSED' if count else 'met'}", flush=True)
    return not count


def cost(options: argparse.Namespace, link: str, provider: str) -> bool:
    pair = with_and_without(contenders.weft(options, provider))
    weft = on_api(WEFT, common.weft_library(options), provider)
    trials = {"latency, 8 B": peers.LATENCY, "rate, 8 B": peers.SENDS, "rate, 8 B injects": peers.RATE}
    return all([
        table.report(options, f"cost {link}", [Row(title, pair, trial, WITHIN_3_PERCENT)
                                               for title, trial in trials.items()]),
        table.report_jobs(options, f"computing {link}", with_and_without(weft),
                          measure.job("us", "compute", "3", titles={"compute": "fixed work"}),
                          WITHIN_HALF_A_PERCENT, runs=options.runs),
        wake_ups(options, f"idle {link}", weft)])


def report(options: argparse.Namespace) -> bool:
    """Measure and print. Return whether every row meets its target."""
    mpis = [mpi.bound() for mpi in contenders.mpis()]
    return all([*(waits_in_mpi(options, mpi) for mpi in mpis), *(halos(options, mpi) for mpi in mpis),
                unpolled(options),
                *(cost(options, link, provider) for link, (provider, _) in LINKS.items())])
