"""Packaged applications, timed from launch to exit: weft-run mpirun beside plain mpirun."""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import common
import contenders
import table
from measure import Contender, Sample

TARGET = 0.97  # Never slower. The rest is noise.
MELT = """units lj
lattice fcc 0.8442
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 2024 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 10 delay 0 check no
fix 1 all nve
run 3200
write_dump all custom result id x y z vx vy vz modify sort id format float %.17g
"""
WATER_TOPOLOGY = """#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
Water
[ molecules ]
"""
WATER_STEPS = """nsteps = 1300
dt = 0.001
coulombtype = PME
rcoulomb = 0.9
rvdw = 0.9
tcoupl = v-rescale
tc-grps = system
tau-t = 0.1
ref-t = 300
ld-seed = 2024
"""


@dataclass(frozen=True)
class Application:
    """Its command writes the final state of every particle, to the file that `result` names."""
    title: str
    prepare: Callable[[Path], None]
    command: tuple[str, ...]
    result: str


def prepare_melt(directory: Path) -> None:
    (directory / "melt").write_text(MELT)


def prepare_water(directory: Path) -> None:
    (directory / "topol.top").write_text(WATER_TOPOLOGY)
    (directory / "grompp.mdp").write_text(WATER_STEPS)
    for step in ("solvate -cs spc216.gro -box 3 -p topol.top -o conf.gro", "grompp"):
        common.run(["env", "-C", directory, "gmx", *step.split()])


APPLICATIONS = [
    Application("LAMMPS, a Lennard-Jones melt", prepare_melt, ("lmp", "-in", "melt"), "result"),
    Application("GROMACS, water with PME", prepare_water,
                ("gmx_mpi", "mdrun", "-nobackup", "-reprod", "-ntomp", "1", "-pin", "off"), "confout.gro")]


def report_application(options: argparse.Namespace, application: Application, directory: Path) -> bool:
    results: set[bytes] = set()

    def run(contender: Contender) -> dict[str, list[Sample]]:
        start = time.monotonic()
        output = common.run(["env", "-C", directory, "sh", "-c", 'exec "$@" 2>&1', "sh", *contender.command],
                            {"FI_WEFT_STATS": "1", "OMP_NUM_THREADS": "1"}, 120)
        seconds = time.monotonic() - start
        if ("provider weft" in output) != bool(contender.library):
            raise common.RunFailed(f"{contender.name} ran on the wrong library: {output}")
        results.add((directory / application.result).read_bytes())
        (directory / application.result).unlink()
        if len(results) > 1:
            raise common.RunFailed(f"{application.title}: {contender.name} gave another result")
        return {"whole job, equal results": [Sample(seconds, "s", 0)]}

    mpi = next(mpi for mpi in contenders.mpis() if "distribution" in mpi.name).bound()
    command = [*contenders.launch(mpi, Path(application.command[0]), 2), *application.command[1:]]
    application.prepare(directory)
    return table.report_jobs(options, application.title, contenders.with_and_without_weft_run(options, command),
                             run, TARGET, runs=options.runs)


def report(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        return all([report_application(options, application, Path(directory))
                    for application in APPLICATIONS if options.only in application.title])
