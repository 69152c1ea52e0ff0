#!/usr/bin/env bats
# The installed interfaces, held against their record in test/abi by libabigail. Additions pass.
# "make record-abi" records them anew. Do that only to take in additions.
load common
records=$top/test/abi

compare() { # NAME [INCLUDE-DIRECTORY]
	command -v abidiff >/dev/null || skip "there is no abidiff (abigail-tools)"
	[[ $(uname -m) == x86_64 ]] || skip "the record is of x86-64"
	"$records/describe" "$prefix" "$@" >"$scratch/now.abi"
	abidiff --no-added-syms --suppressions "$records/private.abignore" "$records/$1.abi" "$scratch/now.abi"
}

is_unbroken() { # NAME
	compare "$1"
}
@test "is_unbroken libweft" { call_title; }
@test "is_unbroken libfabric" { call_title; }
@test "is_unbroken headers" { call_title; }

@test "a_break_is_caught" {
	cp -r "$prefix/include" "$scratch/changed"
	sed -i 's/^\tsize_t size;$/\tint size;/' "$scratch/changed/weft/stats.h"
	compare headers "$scratch/changed" >"$scratch/report" && fail "it was not"
	has "$(<"$scratch/report")" weft_stats_ops
}
