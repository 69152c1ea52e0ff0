"""A man page, rendered on stdin, has every word of its Markdown in order, and none of the markup."""

import re
import sys


def words_of(text):
    return re.findall(r"[a-z0-9_]+", text.lower())


page = sys.stdin.read()
source = open(sys.argv[1]).read()
source = re.sub(r"^```.*|^\|.*\n\|-.*|\]\([^)]*\)", "", source, flags=re.M)
shown = iter(words_of(page))
for word in words_of(source):
    if word not in shown:
        sys.exit(f"{sys.argv[1]}: the man page loses '{word}'")
if markup := re.search(r".*(```|\]\(|\|---|\\f[BIR]).*", page):
    sys.exit(f"{sys.argv[1]}: markup is left in: {markup.group()}")
