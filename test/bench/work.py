"""The work that verbs does for each message. Times in an emulated guest would mean nothing."""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import common

GUEST = Path(__file__).resolve().parent.parent / "rdma/vm"
NO_GUEST = "status 77:"
LARGE = 1 << 20
START = 160  # Messages of rxm, by which both sides have registered their rings.


def totals(options: argparse.Namespace, size: int, milliseconds: int) -> Counter[str]:
    """Add up the statistics of both sides of a ping-pong on Soft-RoCE."""
    with tempfile.TemporaryDirectory() as directory:
        text = common.run(["env", "-C", directory, GUEST, "sh", "-c", 'exec "$@" 2>&1', "sh",
                           options.prefix / "bin/weft-perf", "-p", "verbs;ofi_rxm", "-s",
                           str(size), "-t", str(milliseconds), "latency"],
                          {"LD_LIBRARY_PATH": str(common.weft_library(options).parent),
                           "FI_WEFT_STATS": "all"}, seconds=300)
    sums: Counter[str] = Counter()
    for name, value in re.findall(r" rxm\.([\w.]+)=(\d+)", text):
        sums[name] += int(value)
    return sums


def steady(options: argparse.Namespace, size: int) -> Counter[str]:
    """What a long run does beyond a short one, which leaves out the start."""
    milliseconds = 2000
    while (start := totals(options, size, milliseconds))["messages"] < START:
        milliseconds *= 2
        if milliseconds > 32000:
            raise common.RunFailed("the guest sent next to nothing by verbs")
    counts = totals(options, size, 3 * milliseconds)
    counts.subtract(start)
    return counts


def report(options: argparse.Namespace) -> bool:
    try:
        small, large = steady(options, 8), steady(options, LARGE)
    except common.RunFailed as error:
        if not str(error).startswith(NO_GUEST):
            raise
        print(f"verbs: not counted: {str(error).removeprefix(NO_GUEST).strip()}")
        return True
    messages, transfers = small["sent.eager.messages"], large["sent.rendezvous.messages"]
    if min(messages, transfers) <= 0:
        raise common.RunFailed("the guest sent nothing by verbs")
    copied = large["received.rendezvous.bytes"] - large["copied.bytes"]
    # Flow control now and then takes a post of its own.
    rows = [("posts per 8 B message", small["verbs.posts"] / messages, 1.005),
            ("signalled sends per 8 B message", small["verbs.signalled"] / messages, 1 / 16),
            ("registrations per 1 MiB message", large["verbs.registrations"] / transfers, 0.0),
            ("copies per 1 MiB message", copied / LARGE / transfers, 0.0)]
    print(f"verbs;ofi_rxm on Soft-RoCE, over {messages} and {transfers} messages:")
    for title, count, most in rows:
        print(f"{title:34}{count:8.3f}  at most {most:.3f}  "
              f"{'met' if round(count, 3) <= most else 'MISSED'}")
    return all(round(count, 3) <= most for _, count, most in rows)
