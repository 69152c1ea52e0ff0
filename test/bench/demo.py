"""One MPI program, under the distribution's Open MPI, on Weft and on stock libfabric."""

import sys

import common
import contenders
import measure
from measure import Contender, Trial

RUNS = 3
MILLISECONDS = 60
TRIALS = {"latency, 8 B": Trial("latency", (8,)), "rate, 8 B": Trial("rate", (8,), ("--completions",)),
          "bandwidth, 1 MiB": Trial("bandwidth", (1 << 20,)), "allreduce, 8 B": Trial("allreduce", (8,))}


def figures(everyone: list[Contender], trial: Trial) -> dict[str, measure.Figure]:
    samples: measure.Samples = {contender: [] for contender in everyone}
    for _ in range(RUNS):
        for contender in (one for one in everyone if one not in measure.dropped):
            try:
                samples[contender] += [sample for _, sample in measure.run_once(
                    contender, [(trial.work, trial.sizes[0])], trial.options, MILLISECONDS, steady=False)]
            except common.RunFailed as error:
                measure.drop(contender, error)
    return measure.best_of_each({one: own for one, own in samples.items() if one not in measure.dropped})


def compare(title: str, everyone: list[Contender]) -> None:
    """Stock can be set up in several ways, and gets its best figure in each row."""
    print(f"\n{title:24}{'Weft':>17}{'stock':>17}{'lead':>8}")
    for label, trial in TRIALS.items():
        ours, *stock = figures(everyone, trial).values()
        print(f"  {label:22}{str(ours):>17}" + "".join(
            f"{str(theirs):>17}{ours.lead_over(theirs):7.1f}x   against {theirs.contender.variant}"
            for theirs in stock), flush=True)


def main() -> None:
    options = common.parser(__doc__).parse_args()
    mpi = next(mpi for mpi in contenders.mpis() if "distribution" in mpi.name)
    version = common.run([mpi.launcher[0], "--version"]).splitlines()[0]
    print(f"\nMPI:     {version}, unmodified, 2 ranks\nWeft:    {common.weft_library(options)}")
    print(f"stock:   {common.stock_name(options)}\nmachine: {common.machine()}", flush=True)
    try:
        compare("On one node", [contenders.mpi_on_weft(options, mpi),
                                *contenders.mpi_on_stock(options, mpi)])
        compare("Over TCP, on this host", [contenders.mpi_on_weft(options, mpi, "tcp"),
                                           *contenders.mpi_on_stock(options, mpi, "tcp"),
                                           *contenders.mpi_on_stock(options, mpi, "tcp;ofi_rxm")])
    except common.RunFailed as error:
        sys.exit(f"demo: the job failed on Weft: {error}")
    print(f"\nMedians of {RUNS} short runs; ./dev bench measures with care. Run your own job with:")
    print(f"  {options.prefix}/bin/weft-run mpirun -n 2 ./app")


if __name__ == "__main__":
    main()
