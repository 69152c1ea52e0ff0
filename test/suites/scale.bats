#!/usr/bin/env bats
# A full node, in small. ./dev bench --scale goes on to 256 ranks.
load common
export LD_LIBRARY_PATH=$prefix/lib/weft

# Set $pss to the summed MiB of so many ranks, beyond their own buffers.
all_to_all() { # RANKS SIZE COUNT BURST
	run -0 "$builddir/test/bench/all_to_all/all_to_all" "${@:2}" weft "$1"
	has "$output" "^library $prefix/lib/weft/"
	has "$output" '^link shm$'
	pss=$(awk '$2 == "pss-MiB" { printf "%.0f", $3 }' <<<"$output")
}

# Twice the ranks take twice the memory, or four times if each pair has its own.
memory_is_linear_in_the_ranks() { # SIZE COUNT BURST
	local half
	((EUID)) || setpriv --reuid 65534 true 2>/dev/null || skip "root cannot become the user nobody here"
	all_to_all 32 "$@"
	half=$pss
	all_to_all 64 "$@"
	((half > 0 && pss <= 3 * half && pss < 256)) || fail "32 ranks take $half MiB, and 64 take $pss"
}
@test "memory_is_linear_in_the_ranks 4096 20 1" { call_title; }
@test "memory_is_linear_in_the_ranks 1048576 1 1" { call_title; }
