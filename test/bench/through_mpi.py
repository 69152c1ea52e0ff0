"""Weft as an MPI's user sees it: weft-run mpirun beside plain mpirun, on one node."""

import argparse
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import common
import contenders
import measure
import table
from contenders import PLAIN, WEFT, Mpi
from measure import Contender, Sample

KIB, MIB = 1 << 10, 1 << 20
REPEATS = 3  # Runs of each row in one launch.
NO_COST = 0.97  # The target where the MPI keeps its own shared memory. The rest is noise.


@dataclass(frozen=True)
class Row:
    title: str
    point: measure.Point
    target: float


# The rows of each launch, by weft-perf's options. An open window would slow the messages down.
LAUNCHES: dict[tuple[str, ...], list[Row]] = {
    (): [Row("latency, 8 B", ("latency", 8), 1.0),
         Row("latency, 16 KiB", ("latency", 16 * KIB), 1.0),
         Row("barrier", ("barrier", 0), 0.95),
         Row("allreduce, 8 B", ("allreduce", 8), 0.95),
         Row("allreduce, 1 MiB", ("allreduce", MIB), 1.0),
         Row("all-to-all, 128 KiB", ("alltoall", 128 * KIB), 1.0),
         Row("broadcast, 1 MiB", ("broadcast", MIB), 1.5)],
    ("--completions",): [Row("rate, 8 B", ("rate", 8), 1.0),
                         Row("bandwidth, 1 MiB", ("bandwidth", MIB), 1.5)],
    ("--provider", "created"): [Row("put, 8 B", ("write", 8), 0.95),
                                Row("put, 1 MiB", ("write", MIB), 0.95),
                                Row("get, 8 B", ("read", 8), 0.95),
                                Row("get, 1 MiB", ("read", MIB), 0.95),
                                Row("fetch-and-op, created", ("fetch-add", 8), 0.95)],
    ("--provider", "allocated"): [Row("fetch-and-op, allocated", ("fetch-add", 8), 0.9)]}
HPCC = {"RandomlyOrderedRingLatency_usec": ("ring latency", "us", 0.0),
        "RandomlyOrderedRingBandwidth_GBytes": ("ring bandwidth", "GB/s", 0.0),
        "MPIRandomAccess_GUPs": ("RandomAccess", "GUP/s", 0.9)}
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


def cases(mpi: Mpi) -> dict[str, tuple[str, tuple[str, ...]]]:
    """By title: the pml that Weft must take, and the linker's flags for a program that gets it."""
    if mpi.is_mpich():
        return {"MPICH": ("", ())}
    if re.search(r" 4\.\d+\.\d", common.run([mpi.launcher[0], "--version"])):
        return {"Open MPI 4 on cm": ("cm", ()), "Open MPI 4 on ob1": ("ob1", ("-Wl,-u,MPI_Cancel",))}
    return {"Open MPI 5": ("cm", ())}


def report_case(options: argparse.Namespace, mpi: Mpi, title: str, pml: str,
                flags: tuple[str, ...]) -> bool:
    launches = {arguments: rows for arguments, every_row in LAUNCHES.items()
                if (rows := [row for row in every_row if options.only in f"{title} {row.title}"])}
    if not launches:
        return True
    program = contenders.backend(title, "mpi.c", mpi.compiler, *flags)
    weft, plain = contenders.with_and_without_weft_run(options, contenders.launch(mpi, program, 2))
    table.show_head(title, [WEFT, PLAIN])
    met = True
    for arguments, rows in launches.items():
        figures = measure.collect_points([replace(weft, pml=pml), plain], [row.point for row in rows],
                                         arguments, options.runs, options.time, min(REPEATS, options.runs // 3))
        for row in rows:
            met &= table.show(row.title, [WEFT, PLAIN], figures[row.point],
                              NO_COST if mpi.is_mpich() else row.target)
    return met


def run_hpcc(contender: Contender) -> dict[str, list[Sample]]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "hpccinf.txt").write_text(
            re.sub(r"(?m)^\d+( +Ps)", r"1\1", HPCC_INPUT.read_text()))
        common.run(["env", "-C", directory, *contender.command], contender.settings, 120)
        results = dict(re.findall(r"(?m)^(\w+)=(.*)$", Path(directory, "hpccoutf.txt").read_text()))
    if results.get("Success") != "1":
        raise common.RunFailed("hpcc did not succeed")
    return {name: [Sample(float(results[key]), unit, 0)] for key, (name, unit, _) in HPCC.items()}


def report(options: argparse.Namespace) -> bool:
    met = True
    for mpi in contenders.mpis():
        met &= all([report_case(options, mpi, title, *case) for title, case in cases(mpi).items()])
        if "distribution" in mpi.name and HPCC_INPUT.exists():
            pair = contenders.with_and_without_weft_run(
                options, contenders.launch(mpi.bound(), Path("/usr/bin/hpcc"), 2))
            met &= table.report_jobs(options, "hpcc", pair, run_hpcc,
                                     {name: target for name, _, target in HPCC.values()},
                                     runs=max(3, options.runs // 2))
    return met
