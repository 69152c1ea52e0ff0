#!/usr/bin/env bats
# Transfers complete while the rank at the other end computes, and makes no MPI call.
load common
load mpi

steps=(short-sends long-send long-receive get put)

completes() { # MPI PROVIDER RANKS
	local step program=$builddir/test/mpi-programs/overlap/$1
	use_mpi "$1"
	compile_for_mpi "$program" -D_GNU_SOURCE "$top/test/mpi/overlap.c" "$top/src/tools/pattern.c"
	run -0 weft-run --all-traffic --provider "$2" "${mpirun[@]}" -n "$3" "$program" 0 "${steps[@]}"
	for step in "${steps[@]}"; do has "$output" "^done $step\$"; done
	require_proof "$2" "$3"
}
@test "completes openmpi4 weft 2" { call_title; }
@test "completes openmpi4 tcp 2" { call_title; }
@test "completes openmpi5 weft 2" { call_title; }
@test "completes openmpi5 tcp 2" { call_title; }
@test "completes mpich weft 2" { call_title; }
@test "completes mpich tcp 2" { call_title; }
@test "completes openmpi4 weft 8" { call_title; }
@test "completes openmpi5 tcp 8" { call_title; }

# With no option, Open MPI's own shared memory has ob1's short messages. ob1 matches only within a
# call, so on no transport does a receive fill.
@test "completes_beside_open_mpis_shared_memory" {
	local step program=$builddir/test/mpi-programs/overlap/openmpi4 steps=(short-sends long-send get put)
	use_mpi openmpi4
	compile_for_mpi "$program" -D_GNU_SOURCE "$top/test/mpi/overlap.c" "$top/src/tools/pattern.c"
	run -0 weft-run "${mpirun[@]}" --mca pml ob1 -n 2 "$program" 0 "${steps[@]}"
	for step in "${steps[@]}"; do has "$output" "^done $step\$"; done
	stats=$(stats_of weft) rank=any at_least 8000000 shm.sent.read.bytes
}
