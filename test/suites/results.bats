#!/usr/bin/env bats
# MPI programs give the same results on Weft as under plain mpirun, for an ordinary user.
load common
load mpi
export HOME=$scratch/home
unset XDG_CONFIG_HOME
mkdir -p "$HOME"
job_seconds=60

use_programs() { # MPI [COMPILER-OPTION]
	use_mpi "$1"
	become_nobody
	export TMPDIR=$HOME
	programs=$builddir/test/mpi-programs/results/$1${2-}
	compile_for_mpi "$programs" "${@:2}" "$top"/test/mpi/results/*.c
	cd "$HOME"
}

results() {
	grep '^result ' <<<"$output" | sort
}

job() { # COMMAND...
	run -0 timeout -k 5 "$job_seconds" "${as_user[@]}" "$@"
	has "$output" '^result '
	((${#as_user[@]} == 0)) || has "$output" '^pid [0-9]+ of user 65534 '
}

# Keep the results of a job without Weft, for same_as_plain. One must match the pattern.
plain() { # PATTERN MPIRUN-ARGUMENT...
	job "${mpirun[@]}" "${@:2}"
	lacks "$output" ":stats:|$prefix"
	expected=$(results)
	has "$expected" "$1"
}

# The link is none where the MPI keeps the job's messages in its own shared memory.
same_as_plain() { # LINK COMMAND...
	job "${@:2}"
	diff <(echo "$expected") <(results) || fail "from ${*:2}: $output"
	lacks "$output" '^weft-run:'
	has_stats ''
	[[ $1 == none ]] || has_stats '' " $1.connections=[1-9]"
}

# MPICH also runs with all of its traffic on Weft, which is how traffic between hosts goes.
on_each_link() { # MPIRUN-ARGUMENT...
	! is_like_mpich || same_as_plain none weft-run "${mpirun[@]}" "$@"
	same_as_plain shm weft-run --all-traffic "${mpirun[@]}" "$@"
	same_as_plain tcp weft-run --all-traffic -p tcp "${mpirun[@]}" "$@"
}

agrees() { # MPI PATTERN PROGRAM...
	use_programs "$1"
	plain "$2" -n 2 "$programs" "${@:3}"
	on_each_link -n 2 "$programs" "${@:3}"
}

# MVAPICH 4.1 hangs in this program, without Weft too.
graphs_have_their_degree() { # MPI
	agrees "$1" ': 0 wrong' graphs
}
@test "graphs_have_their_degree mpich" { call_title; }
# bats test_tags=slow
@test "graphs_have_their_degree openmpi4" { call_title; }
# bats test_tags=slow
@test "graphs_have_their_degree openmpi5" { call_title; }
# bats test_tags=slow
@test "graphs_have_their_degree impi" { call_title; }

a_peer_that_ends_first_is_no_failure() { # MPI
	agrees "$1" 'cancelled 1' cancel_after_the_peer_ends
}
@test "a_peer_that_ends_first_is_no_failure mpich" { call_title; }
# bats test_tags=slow
@test "a_peer_that_ends_first_is_no_failure openmpi4" { call_title; }
# bats test_tags=slow
@test "a_peer_that_ends_first_is_no_failure openmpi5" { call_title; }
# bats test_tags=slow
@test "a_peer_that_ends_first_is_no_failure impi" { call_title; }
# bats test_tags=slow
@test "a_peer_that_ends_first_is_no_failure mvapich" { call_title; }

# Without Weft, MPICH takes long over a flood, so that job runs only with $WEFT_TEST_ALL. Without Weft,
# Open MPI delivers a flood of this size out of order.
a_flood_ends() { # MPI COUNT
	use_programs "$1"
	[[ ! ${WEFT_TEST_ALL-} && $2 == 150000 ]] || job_seconds=600
	expected="result 0 flood: $2 in order"
	[[ ! ${WEFT_TEST_ALL-} || "$*" != "mpich 150000" ]] || plain "$expected" -n 2 "$programs" "flood=$2"
	on_each_link -n 2 "$programs" "flood=$2"
}
@test "a_flood_ends mpich 150000" { call_title; }
# bats test_tags=slow
@test "a_flood_ends openmpi4 150000" { call_title; }
# bats test_tags=slow
@test "a_flood_ends openmpi5 150000" { call_title; }
# bats test_tags=slow
@test "a_flood_ends mpich 1000000" { call_title; }
# bats test_tags=slow
@test "a_flood_ends impi 150000" { call_title; }
# bats test_tags=slow
@test "a_flood_ends mvapich 150000" { call_title; }

# Open MPI 4.1's cm gets each of these programs wrong.
messages_are_right() { # MPI
	agrees "$1" 'offset: 0 0 3$' persistent_send_with_an_offset absolute_addresses cancel_a_send \
		matched_receive_of_a_synchronous_send
}
@test "messages_are_right openmpi4" { call_title; }
# bats test_tags=slow
@test "messages_are_right openmpi5" { call_title; }
# bats test_tags=slow
@test "messages_are_right mpich" { call_title; }
# bats test_tags=slow
@test "messages_are_right impi" { call_title; }
# bats test_tags=slow
@test "messages_are_right mvapich" { call_title; }

a_short_send_waits_for_no_receiver() { # MPI
	agrees "$1" 'went on' short_send_to_a_busy_rank=sent
}
@test "a_short_send_waits_for_no_receiver openmpi4" { call_title; }
# bats test_tags=slow
@test "a_short_send_waits_for_no_receiver openmpi5" { call_title; }
# bats test_tags=slow
@test "a_short_send_waits_for_no_receiver mpich" { call_title; }
# bats test_tags=slow
@test "a_short_send_waits_for_no_receiver impi" { call_title; }
# bats test_tags=slow
@test "a_short_send_waits_for_no_receiver mvapich" { call_title; }

a_host_is_still_a_node() { # MPI LINK
	use_programs "$1"
	plain 'node: 1 of 2' -n 2 "$programs" node query_an_allocated_window
	same_as_plain "$2" weft-run "${mpirun[@]}" -n 2 "$programs" node query_an_allocated_window
}
@test "a_host_is_still_a_node mpich none" { call_title; }
# bats test_tags=slow
@test "a_host_is_still_a_node openmpi4 shm" { call_title; }
# bats test_tags=slow
@test "a_host_is_still_a_node openmpi5 shm" { call_title; }
# bats test_tags=slow
@test "a_host_is_still_a_node impi none" { call_title; }
# bats test_tags=slow
@test "a_host_is_still_a_node mvapich none" { call_title; }

weft_is_used_only_between_hosts() { # MPI
	use_programs "$1"
	as_user=() # Only root can make the hosts.
	use_remote_hosts 2 127.0.0.1 127.0.0.2 127.0.0.3
	plain 'result 3 node: 1 of 2' -n 4 "$programs" node accumulates
	XDG_CONFIG_HOME=$scratch/config same_as_plain tcp weft-run -p tcp "${mpirun[@]}" -n 4 "$programs" node accumulates
	lacks "$output" 'connections=3'
}
@test "weft_is_used_only_between_hosts mpich" { call_title; }
# bats test_tags=slow
@test "weft_is_used_only_between_hosts impi" { call_title; }
# bats test_tags=slow
@test "weft_is_used_only_between_hosts mvapich" { call_title; }

# Without Weft, Open MPI 4.1.4 crashes in this program.
@test "open_mpi_4_swaps_in_an_allocated_window" {
	use_programs openmpi4
	expected=$(printf 'result %d compare_and_swap: found 7, holds %d\n' 0 101 1 100)
	same_as_plain none weft-run "${mpirun[@]}" -n 2 "$programs" compare_and_swap=allocate
	same_as_plain shm weft-run --all-traffic "${mpirun[@]}" -n 2 "$programs" compare_and_swap=allocate
}

accumulates_are_right_however_weft_is_loaded() { # MPI MPIRUN-OPTION...
	local run setting=osc_rdma_acc_use_amo preload=LD_PRELOAD=$prefix/lib/weft/libfabric.so.1
	use_programs "$1"
	run=(-n 2 "$programs" accumulates accumulates=acc_single_intrinsic)
	plain 'min -5$' "${run[@]}"
	mpirun+=("${@:2}")
	echo "$setting = 1" >"$HOME/tuned"
	same_as_plain shm env FI_PROVIDER_PATH="$prefix/lib/libfabric" FI_PROVIDER=weft "${mpirun[@]}" "${run[@]}"
	has "$output" shm.sent.atomic
	same_as_plain shm env "$preload" "${mpirun[@]}" "${run[@]}"
	has "$output" shm.sent.atomic
	same_as_plain shm env "$preload" OMPI_MCA_mca_base_param_files="$HOME/tuned" "${mpirun[@]}" "${run[@]}"
	same_as_plain shm weft-run "${mpirun[@]}" --mca $setting 1 "${run[@]}"
}
@test "accumulates_are_right_however_weft_is_loaded openmpi4 --mca pml cm --mca mtl ofi --mca btl self,ofi" { call_title; }
@test "accumulates_are_right_however_weft_is_loaded openmpi5" { call_title; }

# Without Weft, Open MPI gets some of these wrong.
accumulates_by_atomics_are_right() { # MPI HOSTS
	use_programs "$1"
	if (($2 > 1)); then
		as_user=() # Only root can make the hosts.
		export XDG_CONFIG_HOME=$scratch/config
		use_remote_hosts 2 127.0.0.1 127.0.0.2 127.0.0.3
	fi
	job weft-run "${mpirun[@]}" -n 3 "$programs" {single,mixed}_accumulates {single,mixed}_accumulates=acc_single_intrinsic
	[[ $(results | grep -cE ': 0 (wrong|lost)$') == 8 ]] || fail "$output"
	stats=$output rank=any at_least 4000 '.*.sent.atomic.messages'
}
@test "accumulates_by_atomics_are_right openmpi4 1" { call_title; }
@test "accumulates_by_atomics_are_right openmpi5 1" { call_title; }
@test "accumulates_by_atomics_are_right openmpi4 2" { call_title; }
@test "accumulates_by_atomics_are_right openmpi5 2" { call_title; }

only_ob1_polls_shared_memory() { # MPI
	use_programs "$1"
	job weft-run "${mpirun[@]}" --mca pml ob1 -n 2 "$programs" segments_beside_a_window
	has "$output" "^result 0 .*: the peers' too"
	job weft-run "${mpirun[@]}" --mca pml cm -n 2 "$programs" segments_beside_a_window
	has "$output" "^result 0 .*: no peer's"
}
@test "only_ob1_polls_shared_memory openmpi4" { call_title; }
@test "only_ob1_polls_shared_memory openmpi5" { call_title; }

@test "a_program_that_seldom_polls_is_not_kept_waiting" {
	use_programs openmpi4
	plain 'result 1 .* prompt' -n 2 "$programs" seldom_polls
	same_as_plain shm weft-run "${mpirun[@]}" -n 2 "$programs" seldom_polls
}

# More messages than Open MPI's shared memory holds wait at their sender, and none is lost.
@test "ob1_sends_8_kib_by_its_own_shared_memory" {
	use_programs openmpi4
	plain 'result 1 .* 0 wrong' -n 2 "$programs" burst_of_8_kib
	same_as_plain none weft-run "${mpirun[@]}" -n 2 "$programs" burst_of_8_kib
	lacks "$output" sent.read
}

@test "partitioned_transfers_advance" {
	use_programs openmpi5
	plain 'result 1 .* 5 6' -n 2 "$programs" partitioned
	same_as_plain shm weft-run "${mpirun[@]}" -n 2 "$programs" partitioned
}

@test "a_program_can_revoke_without_asking" {
	use_programs openmpi5 -DWITH_FAULT_TOLERANCE
	plain 'revoked 1' -n 2 "$programs" revoke_on_every_rank
	same_as_plain none weft-run "${mpirun[@]}" -n 2 "$programs" revoke_on_every_rank
	on_each_link -n 2 "$programs" revoke_on_every_rank
}

# The job is given as two programs, so that only its settings can tell what it needs.
@test "a_job_that_asks_for_fault_tolerance_has_it" {
	local run
	use_programs openmpi5 -DWITH_FAULT_TOLERANCE
	run=(-n 1 "$programs" revoke_a_communicator : -n 1 "$programs" revoke_a_communicator)
	plain 'result 1 .* revoked 1' --with-ft ulfm "${run[@]}"
	echo mpi_ft_enable=true >"$HOME/tolerant"
	same_as_plain none weft-run sh -c 'exec "$@"' wrapper "${mpirun[@]}" --with-ft ulfm "${run[@]}"
	same_as_plain none weft-run --plugin "${mpirun[@]}" --mca mpi_ft_enable 1 "${run[@]}"
	same_as_plain none weft-run "${mpirun[@]}" --tune "$HOME/tolerant" "${run[@]:0:5}" --tune "$HOME/tolerant" "${run[@]:5}"
	same_as_plain none env OMPI_MCA_mca_base_param_files="$HOME/tolerant" weft-run "${mpirun[@]}" "${run[@]}"
	same_as_plain none env OMPI_MCA_mpi_ft_enable=1 weft-run "${mpirun[@]}" "${run[@]}"
	# After a death, Open MPI now and then hangs in the last fence of MPI_Finalize, without Weft too.
	mpirun+=(--mca async_mpi_finalize 1)
	plain 'noticed 1, 2 left' --with-ft ulfm -n 3 "$programs" survive_a_death
	same_as_plain none weft-run "${mpirun[@]}" --with-ft ulfm -n 3 "$programs" survive_a_death
	on_each_link --with-ft ulfm -n 3 "$programs" survive_a_death
}

a_spawned_job_joins() { # MPI
	use_programs "$1"
	plain 'heard 2' -n 1 "$programs" spawn
	same_as_plain shm weft-run --all-traffic "${mpirun[@]}" -n 1 "$programs" spawn
}
@test "a_spawned_job_joins mpich" { call_title; }
# bats test_tags=slow
@test "a_spawned_job_joins openmpi4" { call_title; }
# bats test_tags=slow
@test "a_spawned_job_joins openmpi5" { call_title; }
# bats test_tags=slow
@test "a_spawned_job_joins impi" { call_title; }
# bats test_tags=slow
@test "a_spawned_job_joins mvapich" { call_title; }

# Plain MPICH may pick a transport whose addresses are too long for the name of a port.
@test "two_jobs_join" {
	# shellcheck disable=SC2016
	local both=(sh -c 'rm -f port; mkfifo port; "$@" accept_a_job=port & "$@" connect_to_a_job=port || kill $!; wait $!' both)
	use_programs mpich
	expected=$(printf 'result 0 %s: heard %d\n' accept_a_job 2 connect_to_a_job 1)
	same_as_plain shm "${both[@]}" weft-run "${mpirun[@]}" -n 1 "$programs"
}
