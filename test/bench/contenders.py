"""Weft, its peers and the bare loops, each at every setting that may be its best."""

import argparse
import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

import common
from measure import Contender

WEFT, STOCK, UCX, OPEN_MPI, LIMIT = "Weft", "libfabric", "UCX", "Open MPI", "limit"
PLAIN = "plain mpirun"
UCX_ALLOCATED = "UCX's memory"  # Peers map what UCX allocates, which is other work.
LONG = 4096  # From here on a peer may copy across processes, or not.
TOP = Path(__file__).resolve().parents[2]
PERF = [*(TOP / "src/tools").glob("perf/*.c"), TOP / "src/tools/tool.c",
        TOP / "src/tools/pattern.c", TOP / "src/tools/meet.c"]
UCX_SETTINGS = {"UCX_NET_DEVICES": "lo", "UCX_MEMTYPE_CACHE": "n", "UCX_LOG_LEVEL": "error"}


@dataclass(frozen=True)
class Mpi:
    name: str
    compiler: tuple[str, ...]
    launcher: tuple[str, ...]

    def is_mpich(self) -> bool:
        return self.name.startswith("MPICH")

    def bound(self) -> "Mpi":
        """The same, with each rank bound to a CPU of its own."""
        options = () if self.is_mpich() else ("--use-hwthread-cpus",)
        return replace(self, launcher=(self.launcher[0], "--bind-to", "hwthread", *options))


def mpis() -> list[Mpi]:
    """Those that are installed, with the newest Open MPI first."""
    unbound = ("--oversubscribe", "--bind-to", "none")
    five, mpich = TOP / "build/openmpi5", TOP / "build/mpich"
    found = [Mpi("Open MPI 5 from conda-forge", ("env", "OMPI_CC=gcc", f"{five}/bin/mpicc"),
                 (f"{five}/bin/mpirun", *unbound)),
             Mpi("Open MPI from the distribution", ("mpicc.openmpi",),
                 ("/usr/bin/mpirun.openmpi", *unbound)),
             Mpi("MPICH 5 from conda-forge",
                 ("env", "MPICH_CC=gcc", f"{mpich}/bin/mpicc", f"-Wl,-rpath,{mpich}/lib"),
                 (f"{mpich}/bin/mpiexec",))]
    return [mpi for mpi in found if Path(mpi.launcher[0]).exists()]


def compile_program(name: str, compiler: tuple[str, ...], *arguments: str | Path) -> Path:
    program = TOP / "build/bench" / "-".join(name.split()[:5])
    program.parent.mkdir(parents=True, exist_ok=True)
    common.run([*compiler, "-O2", "-D_GNU_SOURCE", '-DPACKAGE_VERSION=""', f"-I{TOP}", *arguments, "-o", program])
    return program


@functools.cache
def backend(name: str, source: str, compiler: tuple[str, ...] = ("gcc",), *flags: str) -> Path:
    """Build weft-perf on another library than libfabric."""
    return compile_program(name, compiler, *(path for path in PERF if path.name != "fabric.c"),
                           TOP / "test/bench/backends" / source, *flags)


@functools.cache
def on_ends(name: str, *sources: str) -> Path:
    """Build one of the benchmark's own programs on the OFI API."""
    return compile_program(name, ("gcc",), *(TOP / source for source in (
        *sources, "test/bench/ends.c", "src/tools/tool.c")), "-lfabric")


@functools.cache
def on_mpi(name: str, mpi: Mpi, *sources: str) -> Path:
    return compile_program(f"{name} {mpi.name}", mpi.compiler, *(TOP / source for source in sources))


def steps() -> Path:
    return on_ends("steps", "test/bench/steps.c")


def on_ofi(options: argparse.Namespace, name: str, library: Path, provider: str,
           settings: dict[str, str] | None = None, least_size: int = 0) -> Contender:
    return Contender(name, [options.prefix / "bin/weft-perf", "--provider", provider],
                     {"LD_LIBRARY_PATH": str(library.parent), **(settings or {})}, library,
                     " ".join(settings or {}), least_size)


def weft(options: argparse.Namespace, provider: str) -> Contender:
    return on_ofi(options, WEFT, common.weft_library(options), provider)


def stock(options: argparse.Namespace, provider: str) -> list[Contender]:
    tuned = {"shm": {"FI_SHM_DISABLE_CMA": "1"}}.get(provider)
    return [on_ofi(options, STOCK, options.stock, provider),
            *([on_ofi(options, STOCK, options.stock, provider, tuned, LONG)] if tuned else [])]


def ucx_home() -> Path:
    home = TOP / "build/ucx"
    return home if (home / "include/ucp").exists() else Path("/usr")


def ucx_flags() -> list[str]:
    home = ucx_home()
    return [f"-isystem{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lucp", "-lucs"]


def ucx(on_node: bool) -> list[Contender]:
    program = backend("ucx", "ucx.c", ("gcc",), *ucx_flags())
    tunings: list[dict[str, str]] = [{}]
    if on_node:
        tunings += [{"UCX_RNDV_THRESH": "inf"}, {"UCX_RNDV_THRESH": str(LONG)}]
    else:
        tunings += [{"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}]
    return [Contender(UCX, [program, "--provider", "sm,self" if on_node else "tcp,self"],
                      {**UCX_SETTINGS, **tuning}, None, " ".join(map("=".join, tuning.items())),
                      LONG if tuning else 0) for tuning in tunings]


def ucx_one_sided() -> list[Contender]:
    """Given the choice, UCX copies across processes even for 8 bytes, so it is also denied that."""
    plain = ucx(True)[0]
    queued = replace(plain, command=[plain.command[0], "--provider", "posix,self"], variant="posix")
    allocating = backend("ucx allocating", "ucx.c", ("gcc",), "-DUCX_ALLOCATES=1", *ucx_flags())
    return [plain, queued,
            replace(queued, settings={**UCX_SETTINGS, "UCX_MM_SEG_SIZE": "32k"},
                    variant="posix UCX_MM_SEG_SIZE=32k", least_size=LONG),
            Contender(UCX_ALLOCATED, [allocating, "--provider", "posix,self"], UCX_SETTINGS)]


def limit(on_node: bool) -> list[Contender]:
    ways = {"memory": 0, "stream": 1024, "cma": LONG} if on_node else {"socket": 0}
    return [Contender(LIMIT, [backend("limit", "limit.c"), "--provider", way], variant=way,
                      least_size=size) for way, size in ways.items()]


def mca(**values: str) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": value for name, value in values.items()}


def launch(mpi: Mpi, program: Path | None, ranks: int, *before: str) -> list[str | Path]:
    return [*mpi.launcher, "-n", str(ranks), *before,
            program or backend(mpi.name, "mpi.c", mpi.compiler)]


def mpi_on_its_own(mpi: Mpi, name: str, on_node: bool = True, program: Path | None = None,
                   ranks: int = 2) -> list[Contender]:
    command = launch(mpi, program, ranks)
    if mpi.is_mpich():
        apart = {} if on_node else {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
        return [Contender(name, command, {"FI_PROVIDER": "tcp", **apart})]
    if not on_node:
        return [Contender(name, command, mca(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo"))]
    own = mca(pml="ob1", btl="self,vader", osc="^ucx")
    copying = mca(smsc="^cma", btl_vader_single_copy_mechanism="none")
    return [Contender(name, command, own),
            Contender(name, command, {**own, **copying}, None, "without CMA", LONG)]


def mpi_on_weft(options: argparse.Namespace, mpi: Mpi, provider: str = "weft",
                program: Path | None = None) -> Contender:
    return Contender(WEFT, [options.prefix / "bin/weft-run", "--all-traffic", "--provider", provider,
                            *launch(mpi, program, 2)], {}, common.weft_library(options))


def with_and_without_weft_run(options: argparse.Namespace, command: list[str | Path]) -> list[Contender]:
    """One command as a user types it, with no option and no setting."""
    return [Contender(WEFT, [options.prefix / "bin/weft-run", *command], {}, common.weft_library(options)),
            Contender(PLAIN, command)]


def mpi_on_stock(options: argparse.Namespace, mpi: Mpi, provider: str = "shm",
                 program: Path | None = None) -> list[Contender]:
    """Open MPI's tagged interface does not take shm, so its byte transport is tried too."""
    include = mca(opal_common_ofi_provider_include=provider.split(";")[0], osc="^ucx,sm")
    tagged = {**include, **mca(pml="cm", mtl="ofi", btl="self,ofi")}
    if mpi.is_mpich():
        ways = {"": {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}}
    elif provider == "shm":
        ways = {f"btl mode {mode}": {**include, **mca(pml="ob1", btl="self,ofi", btl_ofi_mode=mode)}
                for mode in "12"}
    else:
        ways = {"": tagged}
    # Stock's tcp does not start under Open MPI on loopback alone.
    choice = {"FI_PROVIDER": provider, "FI_TCP_IFACE": os.environ.get("PRIVATE_IFACE", "lo")}
    return [Contender(STOCK, launch(mpi, program, 2, "env", f"LD_PRELOAD={options.stock}"),
                      {**settings, **choice}, options.stock, f"{provider} {way}", optional=True)
            for way, settings in ways.items()]


def everyone(options: argparse.Namespace, on_node: bool) -> list[Contender]:
    return [weft(options, "weft" if on_node else "tcp"), *stock(options, "shm" if on_node else "tcp"),
            *ucx(on_node), *mpi_on_its_own(mpis()[0], OPEN_MPI, on_node), *limit(on_node)]


def describe() -> str:
    version = common.run([ucx_home() / "bin/ucx_info", "-v"]).split()
    origin = "the distribution" if ucx_home() == Path("/usr") else "conda-forge"
    number = next(word for word in version if "." in word).removeprefix("version=")
    return f"UCX {number} from {origin}; {mpis()[0].name}"
