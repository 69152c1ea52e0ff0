"""MPI jobs with more ranks than CPUs, under weft-run and under plain mpirun."""

import argparse
import os
import time

import common
import contenders
import measure
import table
from contenders import PLAIN, WEFT, Mpi
from measure import Contender, Sample

WORKS = {"messages": "halo and all-to-all", "computing": "the same after computing",
         "tests": "polling a barrier", "probes": "probe and receive", "fences": "put between fences",
         "locks": "locked get and put", "accumulates": "accumulates"}
FULL_NODE = 128
DESCRIPTORS = 1024
TARGET = 0.95  # No slower, but for the noise.
SECONDS_MAX = 600


def field(options: argparse.Namespace, mpi: Mpi, ranks: int) -> list[Contender]:
    """Neither has any setting, so MPICH keeps its own shared memory under both."""
    before = [*common.as_ordinary_user(), "prlimit", f"--nofile={DESCRIPTORS}"]
    launch = contenders.launch(mpi, contenders.on_mpi("crowd", mpi, "test/mpi/crowd.c"), ranks)
    return [Contender(WEFT, [*before, options.prefix / "bin/weft-run", *launch], {},
                      common.weft_library(options)),
            Contender(PLAIN, [*before, *launch])]


def whole_job(contender: Contender) -> dict[str, list[Sample]]:
    start = time.monotonic()
    measure.job("", seconds=SECONDS_MAX)(contender)
    return {"start, all-to-all and end": [Sample(time.monotonic() - start, "s", 0)]}


def report(options: argparse.Namespace) -> bool:
    """Measure and print. Return whether no row is slower under weft-run."""
    cpus = len(os.sched_getaffinity(0))
    steps = measure.job("us", *WORKS, titles=WORKS, seconds=SECONDS_MAX)
    jobs = [(cpus + 1, steps), (4 * cpus, steps), (min(FULL_NODE, options.ranks), whole_job)]
    return all([table.report_jobs(options, f"{ranks} ranks on {cpus} CPUs, {mpi.name}",
                                  field(options, mpi, ranks), job, TARGET, runs=options.runs // 2 + 2)
                for mpi in contenders.mpis() for ranks, job in jobs])
