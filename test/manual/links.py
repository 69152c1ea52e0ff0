"""Every link in these Markdown files leads to a file, and to a heading if it names one."""

import re
import sys
from pathlib import Path


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def anchors_of(path):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(path), re.M)}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


links = [(page, link) for page in map(Path, sys.argv[1:])
         for link in re.findall(r"\]\(([^):]+)\)", prose_of(page))]
faults = [f"{page}: {link}" for page, link in links if not leads_somewhere(page, link)]
sys.exit("\n".join(faults) or not links)
