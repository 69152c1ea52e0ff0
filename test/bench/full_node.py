"""The memory and time of an all-to-all among as many ranks as a full node has."""

import argparse
from dataclasses import replace

import common
import contenders
import measure
from contenders import OPEN_MPI, STOCK, WEFT
from measure import Contender

RANKS = (32, 64, 128, 256)
# The size of a message, the count for each pair, and how many go to one rank in a row.
LOADS = {"100 of 4 KiB, in bursts": (4096, 100, 100), "100 of 4 KiB, in turns": (4096, 100, 1),
         "2 of 1 MiB": (1 << 20, 2, 2)}
PSS_MIB_MAX = {64: 256, 256: 1024}
GROWTH_MAX = 2.5  # Of the PSS, when the ranks double.
COLUMNS = {"opened-MiB": "opened", "pss-MiB": "PSS", "page-tables-MiB": "tables", "seconds": "s"}
SOURCES = "test/bench/all_to_all"
SECONDS_MAX = 900


def field(options: argparse.Namespace, ranks: int, load: tuple[int, ...]) -> list[Contender]:
    numbers = [str(number) for number in load]
    shared = (f"{SOURCES}/main.c", "src/tools/pattern.c")
    on_ofi = contenders.on_ends("all_to_all", f"{SOURCES}/fabric.c", *shared)
    mpi = contenders.mpis()[0]
    on_mpi = contenders.on_mpi("all_to_all", mpi, f"{SOURCES}/mpi.c", *shared)
    own = contenders.mpi_on_its_own(mpi, OPEN_MPI, True, on_mpi, ranks)[0]
    return [*(Contender(name, [on_ofi, *numbers, provider, str(ranks)],
                        {"LD_LIBRARY_PATH": str(library.parent)}, library, optional=name != WEFT)
              for name, library, provider in ((WEFT, common.weft_library(options), "weft"),
                                              (STOCK, options.stock, "shm"))),
            replace(own, command=[*common.as_ordinary_user(), *own.command, *numbers],
                    optional=True)]


def figures_of(contender: Contender) -> dict[str, float]:
    """A peer that cannot run so many ranks has none."""
    try:
        rows = measure.job("", seconds=SECONDS_MAX)(contender)
    except common.RunFailed as error:
        measure.drop(contender, error)
        return {}
    return {name: samples[0].value for name, samples in rows.items()}


def report_load(options: argparse.Namespace, title: str, load: tuple[int, ...]) -> bool:
    print(f"\n{title}. Memory is in MiB, summed, beyond the program's buffers.\n"
          f"{'':5}{''.join(f'{name:>32}' for name in (WEFT, STOCK, OPEN_MPI))}\n"
          f"ranks{''.join(f'{name:>8}' for name in COLUMNS.values()) * 3}{'limit':>8}", flush=True)
    met, limit = True, float("inf")
    for ranks in (ranks for ranks in RANKS if ranks <= options.ranks):
        everyone = [figures_of(contender) for contender in field(options, ranks, load)]
        pss, limit = everyone[0]["pss-MiB"], min(limit, PSS_MIB_MAX.get(ranks, limit))
        cells = "".join(f"{figures[name]:8.{2 if name == 'seconds' else 0}f}" if figures
                        else f"{'-':>8}" for figures in everyone for name in COLUMNS)
        verdict = f"{limit:8.0f}  {'met' if pss < limit else 'MISSED'}" if ranks > RANKS[0] else ""
        print(f"{ranks:5}{cells}{verdict}", flush=True)
        met &= pss < limit
        limit = GROWTH_MAX * pss
    return met


def report(options: argparse.Namespace) -> bool:
    """Measure and print. Return whether Weft keeps within its limits."""
    titles = {f"all to all, {name}": load for name, load in LOADS.items()}
    return all([report_load(options, title, load) for title, load in titles.items()
                if options.only in title])
