# shellcheck shell=bash
# The jobs of test/mpi/hangs.c, for weft-top to look at. This needs mpi.bash, hosts.bash and cluster.bash.
unset FI_WEFT_STATS
patience=${PATIENCE-30}
launch=() here=() options=(--all-traffic)

teardown() {
	local file
	for file in "$scratch"/job.*/pid.*; do # A launcher's daemon may have left the case's tree.
		! grep -qsaF "${file%/*}" "/proc/${file##*.}/cmdline" || kill -KILL "${file##*.}" || true
	done
	disown -a
	kill_descendants $$
} 2>/dev/null

use_hangs() { # MPI
	needs jq
	find_mpi "$1" || skip "$(cat "$downloads/$1.missing" 2>/dev/null || echo "$1 is not installed")"
	hangs=$builddir/test/mpi-programs/hangs/$mpi/hangs
	compile_for_mpi "$hangs" "$top/test/mpi/hangs.c"
	# Open MPI 4.1 would take ob1, since this program makes a communicator.
	[[ $mpi != openmpi4 ]] || mpirun+=(--mca pml "${pml-cm}")
}

# Later jobs have half of their ranks on each of two hosts, and weft-top runs on the first.
spread() { # RANKS-ON-EACH
	unset FI_TCP_IFACE
	make_cluster 1
	use_remote_hosts "$1" 198.19.0.9 198.19.0.1 198.19.0.2
	is_like_mpich || mpirun+=(--mca plm_rsh_no_tree_spawn 1)
	launch=(nsenter -t "${hosts[2]}" -i -n -u) here=(nsenter -t "${hosts[0]}" -i -n -u)
}

is_ready_or_over() {
	[[ -e $job/ready ]] || job_has_ended
}

start_hangs() { # SCENARIO RANKS
	job=$(mktemp -d "$scratch/job.XXXX")
	chmod 777 "$job"
	"${launch[@]}" "${as_user[@]}" weft-run "${options[@]}" "${mpirun[@]}" -n "$2" "$hangs" "$1" "$job" &>"$job/output" </dev/null &
	launcher=$!
	await is_ready_or_over
	[[ -e $job/ready ]] || fail "the job has not started: $(cat "$job/output")"
}

# Where the suites share a network, other cases' jobs are there too.
ask() { # ARGUMENT...
	local only=()
	((${#here[@]})) || only=(--pid "$launcher")
	"${here[@]}" "${as_user[@]}" weft-top "${only[@]}" "$@"
}

is_stalled() {
	run ask --why
	((status == 1))
}

# Leave the answer in $output.
await_stall() {
	await is_stalled || fail "no stall, but status $status: $output $(cat "$job/output")"
}

holds() { # JQ-EXPRESSION: of the JSON in $output
	jq -e "$1" <<<"$output" >/dev/null || fail "it is not so that $1, in: $output"
}
