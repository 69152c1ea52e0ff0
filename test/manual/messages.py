"""Each message that a page's tables quote is in a line of stdin. "..." stands for anything."""

import re
import sys

said = sys.stdin.read()
quoted = re.findall(r"^\| `([^`]+)` \|", open(sys.argv[1]).read(), re.M)
faults = [f"never said: {message}" for message in quoted
          if not re.search(".*".join(map(re.escape, message.split("..."))), said)]
sys.exit("\n".join(faults) or not quoted)
