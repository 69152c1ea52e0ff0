"""Check that includes and calls go down the table of layers, and form no circle.

Usage: layers.py BUILD-DIRECTORY, from the top of the tree. Calls are read from the built objects,
so they are what the compiler saw: taking an address counts, and an inline function's calls belong
to the file that uses it. A public function counts where it is defined.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple


class Layer(NamedTuple):
    folders: str  # Parted by spaces. Each is one directory, without those inside it.
    apart: bool = False  # No folder of this row may use another.
    public_only: bool = False  # Outside itself, a folder may use only what PUBLIC declares.


PUBLIC = Path("include/weft")

# A folder may use the rows below its own, and its own row as far as that makes no circle.
LAYERS = [
    Layer("src/tools/info src/tools/perf src/tools/run src/tools/top", apart=True),
    Layer("src/tools"),
    Layer("src/abi src/plugin src/core"),
    Layer("prov/*", apart=True, public_only=True),
    Layer("src/link"),
    Layer("src/engine"),
    Layer("src/engine/inspect"),
    Layer("src/engine/msg src/engine/rma", apart=True),
    Layer("src/engine/conn"),
    Layer("src/engine/wire"),
    Layer("util/ep util/post"),
    Layer("util/queue util/av util/mr util/info util/object"),
    Layer("util/base"),
    Layer(str(PUBLIC)),
]

# The one table that is handed down by the linker: src/link declares it, and src/core defines it.
HANDED_DOWN = "weft_registry_ops"

PRODUCT = ["include", "prov", "src", "util"]


class Use(NamedTuple):
    user: Path
    used: Path
    symbol: str = ""  # Empty for an include.

    def __str__(self) -> str:
        if self.symbol:
            return f"{self.user} calls {self.symbol} in {self.used}"
        return f"{self.user} includes {self.used}"


def row_of(file: Path) -> int | None:
    """Return the index in LAYERS of the file's folder."""
    for row, layer in enumerate(LAYERS):
        if any(Path("/", file.parent).match("/" + name) for name in layer.folders.split()):
            return row
    return None


def includes(file: Path) -> Iterator[Use]:
    """List the headers of this tree that a file includes."""
    for quote, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', file.read_text(), re.M):
        places = ([file.parent] if quote == '"' else []) + [Path("include"), Path()]
        found = [place / name for place in places if (place / name).is_file()]
        if found:
            yield Use(file, Path(os.path.relpath(found[0])))


def object_of(build: Path, source: Path) -> Path | None:
    """Find a source's newest object. Automake may put the target's name before the source's."""
    found = [
        path
        for folder in (build / source.parent, build / source.parent / ".libs")
        for pattern in (f"{source.stem}.o", f"*-{source.stem}.o")
        for path in folder.glob(pattern)
    ]
    return max(found, key=os.path.getmtime) if found else None


def calls(objects: dict[Path, Path]) -> Iterator[Use]:
    """List the symbols that each source needs from another."""
    needed: list[tuple[Path, str]] = []
    definers: dict[str, list[Path]] = defaultdict(list)
    for source, path in objects.items():
        for line in subprocess.check_output(["nm", "-gP", path], text=True).splitlines():
            symbol, kind = line.split()[:2]
            if symbol == HANDED_DOWN:
                continue
            if kind in "Uvw":
                needed.append((source, symbol))
            else:
                definers[symbol].append(source)
    for source, symbol in needed:
        # Separate programs and modules may use one name, and each then means its own.
        own = [file for file in definers[symbol] if file.parent == source.parent]
        for definer in own or definers[symbol]:
            yield Use(source, definer, symbol)


def public_names() -> set[str]:
    text = "".join(header.read_text() for header in PUBLIC.glob("*.h"))
    return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", text, flags=re.S)))


def fault_of(use: Use, public: set[str]) -> str | None:
    """Say what rule a use breaks by itself."""
    user, used = row_of(use.user), row_of(use.used)
    if user is None or use.user.parent == use.used.parent:
        return None
    if used is None:
        return "which is in no layer"
    if used < user:
        return "which is above it"
    if used == user and LAYERS[user].apart:
        return "and neither of their folders may use the other"
    if LAYERS[user].public_only and use.used.parent != PUBLIC and use.symbol not in public:
        return "which is not public"
    return None


def circles(edges: dict[tuple[Path, Path], Use]) -> Iterator[str]:
    """Describe circles, each by one use for each step, until the other edges form none."""
    graph: dict[Path, list[Path]] = defaultdict(list)
    for user, used in edges:
        graph[used].append(user)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            steps = list(zip(error.args[1], error.args[1][1:]))
        yield "".join(f"\n\t{edges[step]}" for step in steps)
        for user, used in steps:
            graph[used].remove(user)


def faults(build: Path) -> Iterator[str]:
    files = sorted(file for top in PRODUCT for file in Path(top).rglob("*.[ch]"))
    objects: dict[Path, Path] = {}
    for file in files:
        if row_of(file) is None:
            yield f"{file} is in no layer"
        elif file.suffix == ".c" and (path := object_of(build, file)):
            objects[file] = path
        elif file.suffix == ".c":
            yield f"{file} has no object in {build}, so its calls cannot be checked"

    public = public_names()
    between_folders: dict[tuple[Path, Path], Use] = {}
    within_folders: dict[tuple[Path, Path], Use] = {}
    for use in [use for file in files for use in includes(file)] + list(calls(objects)):
        if fault := fault_of(use, public):
            yield f"{use}, {fault}"
        elif use.user.parent != use.used.parent:
            between_folders[use.user.parent, use.used.parent] = use
        elif use.symbol:
            within_folders[use.user, use.used] = use
    yield from (f"folders form a circle:{steps}" for steps in circles(between_folders))
    yield from (f"files form a circle:{steps}" for steps in circles(within_folders))


def main() -> int:
    if len(sys.argv) != 2 or not PUBLIC.is_dir():
        sys.exit(__doc__)
    found = list(faults(Path(sys.argv[1])))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
