"""Hold the table of capabilities and limits in docs/providers.md against fi_getinfo."""

import re
import subprocess
import sys


def table_of(path):
    section = open(path).read().split("## Capabilities and limits")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M).group().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return rows[0][1:], rows[2:]


def names_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def number(cell):
    power = re.fullmatch(r"2\^(\d+) - 1", cell)
    return 2 ** int(power[1]) - 1 if power else int(cell)


def first_offer(provider, ep_type, *options):
    run = subprocess.run(["weft-run", "fi_info", "-v", "-p", provider, "-t", ep_type, *options],
                         capture_output=True, text=True, timeout=20)
    return run.stdout.split("---")[1] if run.returncode == 0 else ""


def caps_of(offer):
    return set(re.findall(r"FI_\w+", re.search(r"caps: .*", offer).group())) if offer else set()


def faults_of(column, cells):
    offer = first_offer(*column)
    if not offer:
        yield "is not offered"
        return
    for cap in caps_of(offer) - cells.keys():
        yield f"offers {cap}, which the table lacks"
    for name, cell in cells.items():
        if name.startswith("FI_"):
            # Some capabilities are shown only to those who ask for them.
            offered = name in caps_of(offer) or name in caps_of(
                first_offer(*column, "-c", f"FI_MSG|FI_SOURCE|{name}"))
            if cell != ("yes" if offered else "no"):
                yield f"{name}: the table says {cell}"
            continue
        values = {int(value) for value in re.findall(rf"\b{name}: (\d+)", offer)}
        if values != {number(cell)}:
            yield f"{name}: the table says {cell}, and fi_getinfo {values}"


columns, rows = table_of(sys.argv[1])
faults = [f"{heading}: {fault}"
          for i, heading in enumerate(columns, 1)
          for fault in faults_of(names_in(heading),
                                 {name: row[i] for row in rows for name in names_in(row[0])})]
sys.exit("\n".join(faults) if faults else not (columns and rows))
