"""Instructions for each operation, at both ends together, as valgrind counts them."""

import argparse
import re
import tempfile
from pathlib import Path

import common
import contenders

ROUNDS = 12800
ROWS = {"an empty fi_cq_read": ("poll", 8), "one inject, 8 B": ("inject", 8),
        "the same, directed, with data": ("directed", 8), "one of 64 injects, 8 B": ("burst", 8),
        "one send, 8 B": ("send", 8), "one inject, 1 KiB": ("inject", 1024),
        "write, 8 B": ("write", 8), "read, 8 B": ("read", 8), "fetch-add, 8 B": ("fetch-add", 8)}


def count(program: Path, library: Path, provider: str, work: str, size: int) -> float:
    """The difference between two runs leaves out the opening and closing."""
    totals = []
    for rounds in (ROUNDS, 3 * ROUNDS):
        with tempfile.NamedTemporaryFile("r") as file:
            output = common.run(["valgrind", "--tool=callgrind", f"--callgrind-out-file={file.name}",
                                 program, provider, work, str(size), str(rounds)],
                                {"LD_LIBRARY_PATH": str(library.parent),
                                 # Under valgrind, a polling program is so slow as to seem away.
                                 "FI_WEFT_PROGRESS_THREAD": "no"})
            profile = file.read()
        common.require_library(output.splitlines()[-1], library)
        totals.append(int(re.findall(r"(?m)^summary: (\d+)", profile)[0]))
    return (totals[1] - totals[0]) / (2 * ROUNDS)


def report(options: argparse.Namespace) -> bool:
    program = contenders.steps()
    print(f"\n{'instructions, on the node':30}{'Weft':>10}{'libfabric':>10}")
    for title, (work, size) in ROWS.items():
        if options.only in title:
            print(f"{title:30}{count(program, common.weft_library(options), 'weft', work, size):10.0f}"
                  f"{count(program, options.stock, 'shm', work, size):10.0f}", flush=True)
    return True
