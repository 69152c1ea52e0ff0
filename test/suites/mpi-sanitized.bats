#!/usr/bin/env bats
# The MPI suite, on a build with AddressSanitizer.
load common
load mpi

# The sanitizer's runtime must be loaded before the library, so both are preloaded into the ranks only.
# The MPIs leak, and the other suites look for leaks of ours.
sanitized() { # MPI PROVIDER
	local cases=('messages/*' 'communicators/*' --except accumulates/compare_and_swap 'transfers/*' 'accumulates/*')
	use_mpi "$1"
	! takes_ob1 "$2" || cases+=(--except "$truncation")
	eval "$(weft-run --all-traffic --provider "$2" --print | grep -vE 'LD_PRELOAD|_agent=')"
	run -0 "${mpirun[@]}" -n 2 env ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$(gcc -print-file-name=libasan.so):$prefix/lib/weft/libfabric.so.1" \
		"$suite" "${cases[@]}"
	require_proof "$2" 2
}
@test "sanitized openmpi4 weft" { call_title; }
# bats test_tags=slow
@test "sanitized openmpi4 tcp" { call_title; }
# bats test_tags=slow
@test "sanitized openmpi5 weft" { call_title; }
@test "sanitized openmpi5 tcp" { call_title; }
@test "sanitized mpich weft" { call_title; }
# bats test_tags=slow
@test "sanitized mpich tcp" { call_title; }
