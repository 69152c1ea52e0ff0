#!/usr/bin/env bats
# Running out: each allocation and system call fails in turn.
# Without $WEFT_TEST_ALL, and under the sanitizers, it takes a sample of the places that make them.
load common
export LD_LIBRARY_PATH=$prefix/lib/weft FI_OFI_MRAIL_ADDR=127.0.0.1,127.0.0.2
program=$builddir/test/shortage/shortage

each_call_fails_in_turn() { # PROVIDER TYPE SAMPLE
	[[ ! ${WEFT_TEST_ALL-} || $WEFT_TEST_KIND == address ]] || set -- "$1" "$2" 0
	run -0 "$program" "$@"
	has "$output" ' [1-9][0-9]+ came to their call and 0 went wrong'
}
@test "each_call_fails_in_turn weft rdm 1" { call_title; }
@test "each_call_fails_in_turn shm rdm 3" { call_title; }
@test "each_call_fails_in_turn tcp rdm 2" { call_title; }
@test "each_call_fails_in_turn tcp msg 1" { call_title; }
@test "each_call_fails_in_turn udp dgram 1" { call_title; }
@test "each_call_fails_in_turn tcp;ofi_rxm rdm 3" { call_title; }
@test "each_call_fails_in_turn udp;ofi_rxd rdm 3" { call_title; }
@test "each_call_fails_in_turn ofi_mrail rdm 5" { call_title; }

symbols() { # FILE OPTION
	nm -D "$2" "$1" | awk '{ sub(/@.*/, "", $NF); print $NF }' | sort -u
}

# The system calls that are left out cannot fail, or are gcov's.
@test "no_system_call_is_left_out" {
	gcc -dM -E -include sys/syscall.h -x c /dev/null | sed -n 's/^#define __NR_\([^ ]*\) .*/\1/p' |
		sort -u >"$scratch/calls"
	symbols "$prefix/lib/libweft.so.0" --undefined-only | comm -12 - "$scratch/calls" >"$scratch/made"
	has "$(<"$scratch/made")" '^epoll_wait$'
	lacks "$(symbols "$program" --defined-only | comm -13 - "$scratch/made" |
		grep -vxE 'clock_gettime|get(cpu|e?[ug]id|p?pid|tid|rusage)|sched_yield|exit|mkdir')" .
}
