"""Weft as an MPI's user sees it: beside stock libfabric, and the MPI's own shared memory."""

import argparse
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import common
import contenders
import table
from contenders import OWN, STOCK, Mpi
from measure import Contender, Sample, Trial
from table import Row

MIB = 1 << 20
TRIALS = {"latency, 8 B": Trial("latency", (8,)),
          "rate, 8 B": Trial("rate", (8,), ("--completions",)),
          "bandwidth, 1 MiB": Trial("bandwidth", (MIB,)),
          "allreduce, 8 B": Trial("allreduce", (8,)),
          "alltoall, 64 KiB": Trial("alltoall", (65536,)),
          "put, 8 B": Trial("write", (8,)),
          "get, 8 B": Trial("read", (8,))}
HPCC = {"RandomlyOrderedRingLatency_usec": ("ring latency", "us"),
        "RandomlyOrderedRingBandwidth_GBytes": ("ring bandwidth", "GB/s"),
        "MPIRandomAccess_GUPs": ("RandomAccess", "GUP/s")}
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
REPEATS = 4


def field(options: argparse.Namespace, mpi: Mpi, program: Path | None = None) -> list[Contender]:
    return [contenders.mpi_on_weft(options, mpi, "weft", program),
            *contenders.mpi_on_stock(options, mpi, "shm", program),
            *contenders.mpi_on_its_own(mpi, OWN, True, program)]


def run_hpcc(contender: Contender) -> dict[str, list[Sample]]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "hpccinf.txt").write_text(
            re.sub(r"(?m)^\d+( +Ps)", r"1\1", HPCC_INPUT.read_text()))
        common.run(["env", "-C", directory, *contender.command], contender.settings, 120)
        results = dict(re.findall(r"(?m)^(\w+)=(.*)$", Path(directory, "hpccoutf.txt").read_text()))
    if results.get("Success") != "1":
        raise common.RunFailed("hpcc did not succeed")
    return {name: [Sample(float(results[key]), unit, 0)] for key, (name, unit) in HPCC.items()}


def report(options: argparse.Namespace) -> bool:
    met = True
    for mpi in contenders.mpis():
        name = mpi.name.split(" from")[0]
        print(f"\n{mpi.name}")
        # A setting that fails in one row may do in the next.
        met &= table.report(options, name, [
            Row(title, field(options, mpi), replace(trial, repeats=REPEATS), 1.0, STOCK)
            for title, trial in TRIALS.items()])
        if "distribution" in mpi.name and HPCC_INPUT.exists():
            met &= table.report_jobs(options, "hpcc", field(options, mpi.bound(), Path("/usr/bin/hpcc")),
                                     run_hpcc, 1.0, STOCK)
    return met
