"""Latency and bandwidth at every size, where no cliff may hide."""

import argparse

import contenders
import measure
import plot
import table
from measure import Trial

POWERS = [1 << shift for shift in range(25)]
TARGET = 0.9
# The last sizes before Weft changes its way: in a slot, brief, always cached, injected, in one
# frame, eager; and on tcp injected, gathered, eager.
SWITCHES = {True: [40, 256, 767, 1024, 32768, 65536], False: [1024, 65535, 524288]}


def report(options: argparse.Namespace) -> bool:
    met = True
    for on_node, place in ((True, "on the node"), (False, "over tcp")):
        for work in ("latency", "bandwidth"):
            title = f"{work} {place}"
            if options.only not in title:
                continue
            sizes = sorted({*POWERS, *(size + step for size in SWITCHES[on_node] for step in (0, 1))})
            everyone = contenders.everyone(options, on_node)
            trial = Trial(work, tuple(sizes), () if on_node else ("--completions",))
            figures = measure.collect(everyone, trial, max(3, options.runs // 2), options.time // 3)
            names = table.names_of(everyone)
            table.show_head(title, names)
            for size in sizes:
                met &= table.show(f"{size} B", names, figures[size], TARGET)
            path = options.plots / f"{work}-{'node' if on_node else 'tcp'}.svg"
            path.write_text(plot.draw(title.capitalize(), names, figures))
    return met
