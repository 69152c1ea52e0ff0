"""What weft-top costs a job while it refreshes, and how soon it explains a large job."""

import argparse
import os
import pty
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import common
import contenders
import measure
from contenders import Mpi

COST_MAX = 0.01
WATCHERS, INTERVAL = 8, 0.25
RUN_MS = 250  # So that each run has a refresh of each.
REPEATS = 4
SECONDS_MAX = 3.0
START_SECONDS = 900
TRIES = 5


def drain(terminal: int) -> None:
    try:
        while os.read(terminal, 65536):
            pass
    except OSError:  # The other end has closed.
        pass


def cost(options: argparse.Namespace) -> bool:
    """A cost of 1% is below the noise, so several weft-tops refresh at their fastest.

    They run all the while, and are stopped during the runs that are to be without them.
    """
    terminal, screen = pty.openpty()
    threading.Thread(target=drain, args=(terminal,), daemon=True).start()
    tops = [subprocess.Popen([options.prefix / "bin/weft-top", "--interval", str(INTERVAL)],
                             stdin=subprocess.DEVNULL, stdout=screen) for _ in range(WATCHERS)]
    weft = contenders.weft(options, "weft")
    refreshes = WATCHERS / INTERVAL

    def after(name: str, number: signal.Signals) -> measure.Contender:
        pids = " ".join(str(top.pid) for top in tops)
        return replace(weft, name=name,
                       command=["sh", "-c", f'kill -{number.value} {pids}; exec "$@"', "sh", *weft.command])

    field = [after("watched", signal.SIGCONT), after("alone", signal.SIGSTOP)]
    met = True
    print(f"\n{f'{refreshes:.0f} refreshes a second':24}{'watched':>20}{'alone':>20}{'cost of one':>14}")
    try:
        points = [("latency", 8), ("rate", 8)]
        for (work, _), figures in measure.collect_points(field, points, (), 4 * options.runs, RUN_MS,
                                                         REPEATS).items():
            if not figures:
                raise common.RunFailed("too few runs were at one distance of the CPUs")
            watched, alone = figures["watched"], figures["alone"]
            share = (1 - watched.lead_over(alone)) / refreshes
            met &= share < COST_MAX
            print(f"{work + ', 8 B':24}{str(watched):>20}{str(alone):>20}{share:14.2%}"
                  f"{'' if share < COST_MAX else '  MISSED'}", flush=True)
    finally:
        for top in tops:
            top.kill()
            top.wait()
        os.close(screen)
    return met


def time_to_explain(options: argparse.Namespace, mpi: Mpi, directory: Path) -> list[float]:
    program = contenders.on_mpi("hangs", mpi, "test/mpi/hangs.c")
    pml = [] if mpi.is_mpich() else ["--mca", "pml", "cm"]
    times = []
    with subprocess.Popen([options.prefix / "bin/weft-run", "--all-traffic", *mpi.launcher, *pml, "-n",
                           str(options.ranks), program, "circle", directory], stdin=subprocess.DEVNULL,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        try:
            end = time.monotonic() + START_SECONDS
            while not (directory / "ready").exists():
                if job.poll() is not None or time.monotonic() > end:
                    raise common.RunFailed(f"{mpi.name} has not started {options.ranks} ranks")
                time.sleep(0.5)
            time.sleep(8)
            for _ in range(TRIES):
                start = time.monotonic()
                done = subprocess.run([options.prefix / "bin/weft-top", "--why", "--pid", str(job.pid)],
                                      capture_output=True, text=True, timeout=60, check=False)
                times.append(time.monotonic() - start)
                if f"Ranks 0 and {options.ranks - 1} wait for each other" not in done.stdout:
                    raise common.RunFailed(f"weft-top said: {done.stdout}{done.stderr}")
        finally:
            job.terminate()
    return times


def report(options: argparse.Namespace) -> bool:
    met = cost(options) if options.only in "cost" else True
    for mpi in contenders.mpis():
        title = f"--why on {options.ranks} ranks, {mpi.name}"
        if options.only not in title:
            continue
        with tempfile.TemporaryDirectory() as directory:
            times = time_to_explain(options, mpi, Path(directory))
        median = statistics.median(times)
        met &= median <= SECONDS_MAX
        print(f"{title:56}{median:6.2f} s, at most {max(times):.2f}"
              f"{'' if median <= SECONDS_MAX else '  MISSED'}", flush=True)
    return met
