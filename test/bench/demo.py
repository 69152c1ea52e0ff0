"""One MPI program, under the distribution's Open MPI, on Weft and on stock libfabric."""

import argparse
import json
import os
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import common

RUNS = 3
FIGURES = {"latency": "latency, 8 B (us)", "rate": "rate, 8 B (M/s)",
           "bandwidth": "bandwidth, 1 MiB (GB/s)", "allreduce": "allreduce, 8 B (us)"}
MPIRUN = ["mpirun.openmpi", "--oversubscribe", "--bind-to", "core:overload-allowed", "-n", "2"]
MTL = ["--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "btl", "self"]
BTL = ["--mca", "pml", "ob1", "--mca", "btl", "self,ofi", "--mca", "btl_ofi_mode"]


@dataclass
class Contender:
    name: str
    command: list[str | Path]
    library: Path
    runs: list[dict[str, float]] = field(default_factory=list)

    def run(self) -> None:
        # Stock's tcp does not start under Open MPI on loopback alone.
        iface = {"FI_TCP_IFACE": os.environ.get("PRIVATE_IFACE", "lo")}
        figures, loaded = common.run(self.command, iface).splitlines()[-2:]
        common.require_library(loaded, self.library)
        self.runs.append(json.loads(figures))

    def median(self, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs)


def on_weft(options: argparse.Namespace, provider: str) -> Contender:
    command = [options.prefix / "bin/weft-run", "--provider", provider, *MPIRUN, options.program]
    return Contender(provider, command, common.weft_library(options))


def on_stock(options: argparse.Namespace, provider: str, how: list[str]) -> Contender:
    include = ["--mca", "opal_common_ofi_provider_include", provider.split(";")[0]]
    command = [*MPIRUN, *how, *include, "env", f"LD_PRELOAD={options.stock}",
               f"FI_PROVIDER={provider}", options.program]
    return Contender(provider, command, options.stock)


def compare(title: str, ours: Contender, stock: list[Contender]) -> None:
    """Stock can be set up in several ways, and gets its best figure in each row."""
    for _ in range(RUNS):
        ours.run()
        for contender in list(stock):
            try:
                contender.run()
            except common.RunFailed:
                print(f"(stock's {contender.name} did not run here)")
                stock.remove(contender)
    print(f"\n{title:26}{'Weft':>10}{'stock':>10}{'lead':>8}")
    for figure, label in FIGURES.items():
        line = f"  {label:24}{ours.median(figure):10.3g}"
        if stock:
            lead, theirs, name = min((common.lead(figure, ours.median(figure), other.median(figure)),
                                      other.median(figure), other.name) for other in stock)
            line += f"{theirs:10.3g}{lead:7.1f}x   {ours.name} against {name}"
        print(line, flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--program", type=Path, required=True)
    options = parser.parse_args()
    print(f"\nMPI:     {common.run([MPIRUN[0], '--version']).splitlines()[0]}, unmodified, 2 ranks")
    print(f"Weft:    {common.weft_library(options)}")
    print(f"stock:   {common.stock_name(options)}\nmachine: {common.machine()}", flush=True)
    try:
        compare("On one node", on_weft(options, "weft"),
                [on_stock(options, "shm", [*BTL, mode]) for mode in "12"])
        compare("Over TCP, on this host", on_weft(options, "tcp"),
                [on_stock(options, name, MTL) for name in ("tcp", "tcp;ofi_rxm")])
    except common.RunFailed as error:
        sys.exit(f"demo: the job failed on Weft: {error}")
    print(f"\nMedians of {RUNS} short runs; ./dev bench measures with care. Run your own job with:")
    print(f"  {options.prefix}/bin/weft-run mpirun -n 2 ./app")


if __name__ == "__main__":
    main()
