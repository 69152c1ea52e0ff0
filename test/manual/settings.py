"""Hold the names and defaults in some pages against `weft-info -e --json`, on stdin."""

import json
import re
import sys


def value_of(cell):
    """The number that a default stands for. None if it is only described."""
    number = re.fullmatch(r"`(\d+)([KMG]?)`", cell)
    if number:
        return int(number[1]) << 10 * ["", "K", "M", "G"].index(number[2])
    return {"no": 0, "any": 0, "yes": 1}.get(cell)


def default_of(setting):
    number = re.search(r"\(default: (\d+)\)$", setting["help"])
    return None if setting["type"] == "String" else int(number[1])


rows = re.findall(r"^\| `(FI_\w+)` \| (.*?) \|", "".join(open(page).read() for page in sys.argv[1:]), re.M)
page = {(name, value_of(cell)) for name, cell in rows}
code = {(setting["name"], default_of(setting)) for setting in json.load(sys.stdin)["settings"]}
if page != code:
    sys.exit(f"only the page has {page - code}, and only the library {code - page}")
