#!/usr/bin/env python3
"""Plant each kind of violation in a small tree, and see that layers.py reports just that one."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path


def function(name: str, *callees: str) -> str:
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return f"{declarations}void {name}(void) {{ {''.join(c + '();' for c in callees)} }}\n"


# It has a use of each kind that is allowed.
SOUND = {
    "include/weft/kit.h": "/* hidden() is not public. */ void weft_low(void), weft_high(void);\n",
    "util/base/base.h": "",
    "util/base/base.c": function("weft_low") + function("hidden"),
    "util/queue/queue.h": '#include "util/base/base.h"\n',
    "util/queue/cq.c": function("push", "hidden"),
    "util/av/av.h": "",
    "util/av/av.c": '#include "util/queue/queue.h"\n' + function("insert", "push", "find"),
    "util/av/table.c": function("find"),
    "src/engine/msg/msg.h": "",
    "src/engine/msg/msg.c": function("match", "push"),
    "prov/one/one.c": "#include <weft/kit.h>\n" + function("one", "weft_low"),
    "src/core/core.c": function("weft_high", "one"),
}


class Layers(unittest.TestCase):
    def check(self, planted: dict[str, str], unbuilt: str = "") -> tuple[int, str]:
        with tempfile.TemporaryDirectory() as top:
            for name, text in (SOUND | planted).items():
                built = Path(top, "build", name).with_suffix(".o")
                built.parent.mkdir(parents=True, exist_ok=True)
                Path(top, name).parent.mkdir(parents=True, exist_ok=True)
                Path(top, name).write_text(text)
                if name.endswith(".c") and name != unbuilt:
                    compiler = ["cc", "-Iinclude", "-I.", "-c", name, "-o", str(built)]
                    subprocess.run(compiler, cwd=top, check=True, timeout=60)
            command = [sys.executable, str(Path(__file__).resolve().parent / "layers.py"), "build"]
            done = subprocess.run(command, cwd=top, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stderr

    def caught(self, name: str, text: str, *lines: str) -> None:
        status, report = self.check({name: text})
        self.assertEqual(status, 1)
        self.assertCountEqual([line.strip() for line in report.splitlines()], lines)

    def test_a_sound_tree_passes(self) -> None:
        self.assertEqual(self.check({}), (0, ""))

    def test_include_that_goes_up(self) -> None:
        for form in '"util/av/av.h"', "<util/av/av.h>", '"../av/av.h"':
            self.caught("util/base/x.h", f"#include {form}\n",
                        "util/base/x.h includes util/av/av.h, which is above it")

    def test_call_that_goes_up(self) -> None:
        self.caught("util/base/x.c", function("x", "push"),
                    "util/base/x.c calls push in util/queue/cq.c, which is above it")

    def test_public_function_counts_where_it_is_defined(self) -> None:
        self.caught("prov/one/x.c", function("x", "weft_high"),
                    "prov/one/x.c calls weft_high in src/core/core.c, which is above it")

    def test_circle_in_a_row(self) -> None:
        self.caught("util/queue/x.h", '#include "util/av/av.h"\n', "folders form a circle:",
                    "util/queue/x.h includes util/av/av.h",
                    "util/av/av.c calls push in util/queue/cq.c")

    def test_circle_in_a_folder(self) -> None:
        self.caught("util/av/table.c", function("find", "insert"), "files form a circle:",
                    "util/av/av.c calls find in util/av/table.c",
                    "util/av/table.c calls insert in util/av/av.c")

    def test_folders_that_are_apart(self) -> None:
        why = "and neither of their folders may use the other"
        self.caught("src/engine/rma/x.c", function("x", "match"),
                    f"src/engine/rma/x.c calls match in src/engine/msg/msg.c, {why}")
        self.caught("prov/two/x.c", function("x", "one"),
                    f"prov/two/x.c calls one in prov/one/one.c, {why}")

    def test_provider_uses_only_what_is_public(self) -> None:
        self.caught("prov/one/x.h", '#include "util/base/base.h"\n',
                    "prov/one/x.h includes util/base/base.h, which is not public")
        self.caught("prov/one/x.c", function("x", "hidden"),
                    "prov/one/x.c calls hidden in util/base/base.c, which is not public")

    def test_file_in_no_layer(self) -> None:
        for name in "util/x.h", "util/av/inner/x.h", "prov/one/inner/x.h":
            self.caught(name, "", f"{name} is in no layer")

    def test_source_that_was_not_built(self) -> None:
        self.assertEqual(
            self.check({}, unbuilt="util/av/av.c"),
            (1, "util/av/av.c has no object in build, so its calls cannot be checked\n"))


if __name__ == "__main__":
    unittest.main()
