"""What the benchmark and the demo share: their options, and running on a chosen library."""

import argparse
import functools
import os
import platform
import subprocess
import tempfile
from pathlib import Path

NOBODY = 65534
CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


class RunFailed(Exception):
    """A contender could not run, or ran on the wrong library."""


def parser(description: str) -> argparse.ArgumentParser:
    """Return a parser with the options that ./dev passes."""
    result = argparse.ArgumentParser(prog="./dev", description=description)
    result.add_argument("--prefix", type=Path, required=True, help=argparse.SUPPRESS)
    result.add_argument("--stock", type=Path, required=True, help=argparse.SUPPRESS)
    result.add_argument("--stock-origin", required=True, help=argparse.SUPPRESS)
    return result


def run(command: list[str | Path], settings: dict[str, str] | None = None,
        seconds: int = 60) -> str:
    """Return a command's standard output."""
    # The timeout program asks first, so that a launcher can end its ranks.
    done = subprocess.run(["timeout", "-k", "5", str(seconds), *command], capture_output=True,
                          text=True, env={**os.environ, **(settings or {})}, check=False)
    if done.returncode:
        raise RunFailed(f"status {done.returncode}: {(done.stderr + done.stdout).strip()}")
    return done.stdout


@functools.cache
def home_of_nobody() -> tempfile.TemporaryDirectory[str]:
    home = tempfile.TemporaryDirectory()
    os.chown(home.name, NOBODY, NOBODY)
    return home


def as_ordinary_user() -> list[str]:
    """What goes before a command. Root, who escapes limits, runs it as nobody."""
    if os.geteuid():
        return []
    home = home_of_nobody().name
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
            "env", "-C", home, f"HOME={home}", f"XDG_CONFIG_HOME={home}", f"TMPDIR={home}"]


def require_library(loaded: str, wanted: Path) -> None:
    """Refuse a figure that came from another library than the one it is credited to."""
    if Path(loaded).resolve() != wanted.resolve():
        raise RunFailed(f"it ran on {loaded}, not on {wanted}")


def weft_library(options: argparse.Namespace) -> Path:
    return Path(options.prefix, "lib/weft/libfabric.so.1")


def plugin_path(options: argparse.Namespace) -> str:
    return str(Path(options.prefix, "lib/libfabric"))


def stock_name(options: argparse.Namespace) -> str:
    """Ask the stock library for its version."""
    ask = f"import ctypes; print(ctypes.CDLL({str(options.stock)!r}).fi_version())"
    version = int(run(["python3", "-c", ask]))
    return f"libfabric {version >> 16}.{version & 0xffff} from {options.stock_origin}"


def take_reno() -> None:
    """Weft takes Reno on loopback, where pacing only slows TCP. In our own namespace, all do."""
    if os.environ.get("PRIVATE_IFACE"):
        CONGESTION_CONTROL.write_text("reno")


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    virtual = any(line.startswith("flags") and " hypervisor" in line for line in lines)
    control = CONGESTION_CONTROL.read_text().strip()
    return (f"{models[0] if models else platform.machine()}, {len(os.sched_getaffinity(0))} "
            f"{'virtual ' if virtual else ''}CPUs, Linux {platform.release().split('-')[0]}, "
            f"TCP congestion control {control}")
