"""Each man page renders with no warning, every word of its Markdown in order, and no markup."""

import re
import subprocess
import sys
from pathlib import Path


def words_of(text):
    return re.findall(r"[a-z0-9_]+", text.lower())


def faults_of(page, docs):
    run = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", page],
                         capture_output=True, text=True, check=True)
    yield from run.stderr.splitlines()
    yield from re.findall(r".*(?:```|\]\(|\|---|\\f[BIR]).*", run.stdout)
    source = docs / f"{page.stem}.md"
    if not source.exists():
        source = docs / f"{page.stem.removeprefix('weft-')}.md"
    text = re.sub(r"^```.*|^\|.*\n\|-.*|\]\([^)]*\)", "", source.read_text(), flags=re.M)
    shown = iter(words_of(run.stdout))
    if lost := next((word for word in words_of(text) if word not in shown), None):
        yield f"it loses '{lost}', or a word before that"


docs, *pages = map(Path, sys.argv[1:])
sys.exit("\n".join(f"{page.name}: {fault}" for page in pages for fault in faults_of(page, docs))
         or not pages)
