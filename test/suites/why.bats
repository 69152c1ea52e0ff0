#!/usr/bin/env bats
# weft-top --why on MPI programs that hang. Ranks 0 and 3 are on different hosts where there are two.
load common
load mpi
load hosts
load cluster
load hangs

# The likeliest cause is the line after the verdict.
first_is() { # PATTERN
	has "${lines[1]}" "$1"
}

explained_tag() {
	first_is '^Rank 3 waits for a message, and holds one that differs only in its tag\.$'
	has "$output" 'rank 3 wants: from rank 0, MPI_COMM_WORLD, tag 8$'
	has "$output" 'rank 3 holds: from rank 0, MPI_COMM_WORLD, tag 7, 15 B$'
}

explained_probe() {
	first_is 'differs only in its tag'
	has "$output" 'rank 3 seeks: from rank 0, MPI_COMM_WORLD, tag 8$'
}

explained_communicator() {
	first_is '^Rank 3 .* differs only in its communicator\.$'
	has "$output" 'rank 3 wants: from rank 0, MPI_COMM_WORLD, tag 7$'
	has "$output" 'rank 3 holds: from rank 0, communicator [0-9]+, tag 7, 15 B$'
}

explained_source() {
	first_is '^Rank 3 .* differs only in its source\.$'
	has "$output" 'rank 3 wants: from rank 1, MPI_COMM_WORLD, tag 7$'
	has "$output" 'rank 3 holds: from rank 0, MPI_COMM_WORLD, tag 7, 15 B$'
}

explained_collective() {
	has "$output" 'rank 3 .*a collective with tag'
}

explained_circle() {
	first_is '^Ranks 0 and 3 wait for each other in a circle\.$'
	has "$output" 'rank 0 waits for rank 3 to receive its send of 4 MiB \(MPI_COMM_WORLD, tag 5\)'
	has "$output" 'rank 3 waits for rank 0 to receive its send of 4 MiB'
	has "$output" 'ranks 1-2 wait behind that'
}

explained_pairs() {
	first_is '^Ranks 0-3 wait for each other in 2 circles'
	has "$output" 'rank 0 waits for rank 1 to receive its synchronous send'
	lacks "$output" 'rank 2'
}

explained_ring() {
	first_is '^Ranks 0-3 wait for each other in a circle\.$'
	has "$output" 'rank 3 waits for a message from rank 0 \(MPI_COMM_WORLD, tag 5\)'
}

explained_standing() {
	explained_circle
}

explained_half() {
	first_is '^Ranks 0-1 wait for each other in a circle\.$'
}

explained_early() {
	has "$output" '^ +rank 3 waits for a message from rank 0 \(MPI_COMM_WORLD, tag 5\)$'
	has "$output" '^ +ranks 0-2 poll with nothing posted, as in MPI_Finalize'
}

explained_nobody() {
	first_is '^Every rank waits, and none is sending\.$'
	has "$output" 'rank 0 waits for a message from any source \(MPI_COMM_WORLD, tag 5\), and ranks 1-3 likewise'
}

explained_computing() {
	has "${lines[0]}" 'may go on by itself'
	first_is '^Ranks 0-2 have waited [0-9]+ s for rank 3 \(process [0-9]+ on .*\), which has been computing for [0-9]+ s\.$'
}

# Only its own host's kernel knows that a process is stopped.
explained_stopped() {
	first_is '^Ranks 0-2 have waited [0-9]+ s for rank 3\>'
	if [[ $place == across ]]; then
		first_is 'which does not answer though its host does: stopped'
		has "$output" '^Not seen: rank 3: no answer in 2 s'
	else
		first_is 'which is stopped, by a signal or a debugger'
	fi
}

explained_gone() {
	first_is '^Ranks 0-2 have waited [0-9]+ s for rank 3\>.*, which has been gone for [0-9]+ s\.$'
}

explained_limit() {
	first_is '^Rank 0 is held back by FI_WEFT_UNEXPECTED_MAX, .* at rank 3\.$'
	has "$output" 'rank 3 holds .* unexpected messages in .*, and the limit is 1 MiB'
}

explained_unreachable() {
	first_is '^Ranks? .* not been able to reach rank'
	if [[ $place == across ]]; then
		has "$output" '^ +tcp 198\.18\.0\.2:[0-9]+: no answer$'
		has "$output" '^ +tcp 172\.17\.0\.1:[0-9]+: Connection refused$'
	else
		has "$output" '^ +tcp 127\.0\.0\.1:400[0-9]+: (no answer|the host answers)'
	fi
}

# On one host, the job is on tcp in a network of its own, whose firewall then drops the job's ports.
prepare_unreachable() {
	[[ $place == here ]] || return 0
	needs nft
	new_host
	on 0 ip -batch - <<<$'link add near type veth peer name far\naddress add 198.51.100.1/24 dev near\nlink set near up\nlink set far up'
	launch=(nsenter -t "${hosts[0]}" -i -n -u) here=("${launch[@]}")
	export FI_WEFT_LINKS=tcp FI_TCP_PORT_LOW_RANGE=40000 FI_TCP_PORT_HIGH_RANGE=40099
}

break_network() {
	if [[ $place == across ]]; then
		silence 'eth*'
	else
		on 0 nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }
			add rule inet faults in tcp dport 40000-40099 drop; add rule inet faults in tcp sport 40000-40099 drop' ||
			skip "this kernel lacks nftables"
	fi
	touch "$job/go"
}

has_path_errors() {
	is_stalled && [[ $output == *'has tried'* && ($place == here || $output == *refused*) ]]
}

explains() { # SCENARIO MPI here|across
	local place=$3
	use_hangs "$2"
	[[ $place == here ]] || spread 2
	[[ $1 != limit ]] || export FI_WEFT_UNEXPECTED_MAX=1M
	[[ $1 != unreachable ]] || prepare_unreachable
	start_hangs "$1" 4
	if [[ $1 == unreachable ]]; then
		break_network
		await has_path_errors || true
	else
		await_stall
	fi
	has "${lines[0]}" "^hangs \\((Open MPI|MPICH) [0-9.]+, 4 ranks( on 2 hosts)?\\) has been stalled for [0-9]+ s"
	"explained_$1"
}
@test "explains tag openmpi5 here" { call_title; }
@test "explains source openmpi4 here" { call_title; }
@test "explains circle mpich here" { call_title; }
@test "explains computing openmpi4 here" { call_title; }
@test "explains stopped openmpi5 here" { call_title; }
@test "explains gone mpich here" { call_title; }
@test "explains limit openmpi5 here" { call_title; }
@test "explains unreachable mpich here" { call_title; }
@test "explains communicator mpich across" { call_title; }
@test "explains circle openmpi5 across" { call_title; }
@test "explains computing mpich across" { call_title; }
@test "explains stopped mpich across" { call_title; }
@test "explains gone openmpi5 across" { call_title; }
@test "explains limit mpich across" { call_title; }
@test "explains unreachable mpich across" { call_title; }
# bats test_tags=slow
@test "explains standing openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains standing openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains half openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains half openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains early openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains early openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains tag openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains tag mpich here" { call_title; }
# bats test_tags=slow
@test "explains communicator openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains communicator openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains communicator mpich here" { call_title; }
# bats test_tags=slow
@test "explains source openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains source mpich here" { call_title; }
# bats test_tags=slow
@test "explains circle openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains circle openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains computing openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains computing mpich here" { call_title; }
# bats test_tags=slow
@test "explains stopped openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains stopped mpich here" { call_title; }
# bats test_tags=slow
@test "explains gone openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains gone openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains limit openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains limit mpich here" { call_title; }
# bats test_tags=slow
@test "explains unreachable openmpi4 here" { call_title; }
# bats test_tags=slow
@test "explains unreachable openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains tag openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains tag openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains tag mpich across" { call_title; }
# bats test_tags=slow
@test "explains communicator openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains communicator openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains source openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains source openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains source mpich across" { call_title; }
# bats test_tags=slow
@test "explains circle openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains circle mpich across" { call_title; }
# bats test_tags=slow
@test "explains computing openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains computing openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains stopped openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains stopped openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains gone openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains gone mpich across" { call_title; }
# bats test_tags=slow
@test "explains limit openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains limit openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains unreachable openmpi4 across" { call_title; }
# bats test_tags=slow
@test "explains unreachable openmpi5 across" { call_title; }
# bats test_tags=slow
@test "explains probe openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains probe mpich here" { call_title; }
# bats test_tags=slow
@test "explains collective openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains collective mpich here" { call_title; }
# bats test_tags=slow
@test "explains pairs openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains pairs mpich here" { call_title; }
# bats test_tags=slow
@test "explains ring openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains ring mpich here" { call_title; }
# bats test_tags=slow
@test "explains nobody openmpi5 here" { call_title; }
# bats test_tags=slow
@test "explains nobody mpich here" { call_title; }

# The job is asked all the while, and must then end as usual.
spares() { # SCENARIO MPI SECONDS
	local end=$((SECONDS + $3))
	use_hangs "$2"
	start_hangs "$1" 2
	sleep 2
	while run -0 ask --why && lacks "$output" 'stalled|circle' && ((SECONDS < end)); do :; done
	((status == 0))
	case $1 in
	dozing) has "$output" '^Not seen: whether the pauses between the polls of rank 1 ' ;;
	listener) has "$output" '^Not seen: what the other threads of ranks 0-1 do' ;;
	*) has "$output" 'is at work: ranks 0-1 are computing\.$' ;;
	esac
	touch "$job/stop"
	wait "$launcher"
}
@test "spares testing openmpi5 3" { call_title; }
# bats test_tags=slow
@test "spares dozing openmpi5 4" { call_title; }
# bats test_tags=slow
@test "spares dozing mpich 4" { call_title; }
# bats test_tags=slow
@test "spares listener openmpi5 4" { call_title; }
# bats test_tags=slow
@test "spares listener mpich 4" { call_title; }
# bats test_tags=slow
@test "spares healthy openmpi5 60" { call_title; }
# bats test_tags=slow
@test "spares testing mpich 60" { call_title; }

# bats test_tags=slow
@test "a_job_that_has_only_just_hung_is_watched_until_that_is_sure" {
	local pids
	use_hangs mpich
	start_hangs moving 2
	pids=("$job"/pid.*)
	kill -STOP "${pids[0]##*.}"
	sleep 0.3
	run -1 ask --why
	first_is 'which is stopped'
}

why_has() { # PATTERN
	run ask --why
	grep -qE -- "$1" <<<"$output"
}

# The cause is shown, but the job is not called stalled.
await_hint() { # PATTERN
	await why_has "$1" || fail "no match for /$1/ in: $output"
	((status == 0)) || fail "$output"
}

@test "a_limit_is_only_a_hint_while_several_ranks_compute" {
	use_hangs openmpi5
	FI_WEFT_UNEXPECTED_MAX=1M start_hangs backlog 3
	await_hint '^Rank 0 is held back by FI_WEFT_UNEXPECTED_MAX'
	has "${lines[0]}" 'is at work: ranks 1-2 are computing'
}

# bats test_tags=slow
@test "crossed_locks_of_a_window_are_only_a_hint" {
	use_hangs mpich
	start_hangs locks 2
	await_hint 'ranks 0-1 poll with nothing posted, as .* for the lock of a window'
}

start_echo() { # ARGUMENT...
	nsenter -t "${hosts[0]}" -i -n -u weft-run "$scratch/echo" weft "$@" >"$scratch/$1" 2>&1 3>&- &
	await grep -qs '^open$' "$scratch/$1"
}

@test "a_server_without_mpi_is_idle_and_its_client_waits_once_it_is_stopped" {
	local server
	gcc -O1 -o "$scratch/echo" "$top/test/echo/echo.c" -lfabric
	new_host
	here=(nsenter -t "${hosts[0]}" -i -n -u)
	start_echo serve 4000
	server=$!
	await_hint '^echo \(1 process\) may be moving or not'
	lacks "$output" 'none is sending'
	start_echo call 4000 127.0.0.1
	await grep -qs '^round' "$scratch/call"
	kill -STOP "$server"
	await why_has ' waited ' || fail "$output"
	((status == 1))
	has "${lines[0]}" '^echo \(2 processes\) has been stalled'
	first_is "^Process $! on .* has waited [0-9]+ s for process $server on .*, which is stopped"
}

says_what_it_cannot_see() { # MPI
	local pml=ob1
	options=()
	use_hangs "$1"
	start_hangs tag 4
	sleep 2.2
	run -0 ask --why
	has "$output" 'may be moving or not: ranks 0-3 wait for something that Weft does not see'
	has "$output" "^Not seen: messages within a host, at ranks 0-3: the MPI's own shared memory"
	[[ $1 == mpich ]] || has "$output" '^Not seen: receives and tags, at ranks 0-3: .* ob1'
}
@test "says_what_it_cannot_see mpich" { call_title; }
# bats test_tags=slow
@test "says_what_it_cannot_see openmpi4" { call_title; }

# bats test_tags=slow
@test "ob1_is_seen_to_stall_when_weft_has_all_traffic" {
	local pml=ob1
	use_hangs openmpi4
	start_hangs tag 4
	await_stall
	first_is '^Every rank waits, and none is sending\.$'
	has "$output" '^Not seen: receives and tags'
}

has_all_messages() {
	run ask --json
	[[ $(jq "$queue | map(select(.kind == \"unexpected\")) | length" <<<"$output") == 6 && -s $job/output ]]
}

# Rank 1's queue has what known_tags() in hangs.c leaves there.
decodes_tags() { # MPI
	local most queue='[.jobs[0].processes[1].endpoints[].queue[]]'
	use_hangs "$1"
	start_hangs tags 2
	await has_all_messages || fail "$output"
	most=$(sed -n 's/^largest tag //p' "$job/output")
	holds "$queue | map(select(.kind == \"unexpected\" and (.mpi.collective | not)) | [.rank, .mpi.communicator > 0, .mpi.source, .mpi.tag])
		== [[0, false, 0, 0], [0, false, 0, $most], [0, true, 1, 21845], [0, false, 0, 9], [0, false, 0, 10]]"
	holds "$queue | map(select(.mpi.collective) | [.kind, .mpi.communicator]) == [[\"unexpected\", 0]]"
	holds "$queue | map(select(.kind == \"receive\" and .mpi) | [.rank, .mpi.communicator > 0, .mpi.tag])
		== [[0, false, 11], [null, true, 12], [0, true, null]]"
	holds "$queue | map(.mpi.communicator | select(. > 0)) | unique | length == 2"
	holds '[.jobs[0].processes[0].endpoints[].queue[] | select(.mpi.acknowledgement) | .mpi.tag] == [10]'
	lacks "$output" 'secret'
}
@test "decodes_tags openmpi4" { call_title; }
@test "decodes_tags openmpi5" { call_title; }
@test "decodes_tags mpich" { call_title; }

# bats test_tags=slow
@test "an_unknown_layout_shows_the_raw_bits" {
	use_hangs openmpi5
	mpirun+=(--mca mtl_ofi_tag_mode ofi_tag_1)
	start_hangs tag 2
	await_stall
	first_is 'differs only in its tag'
	has "$output" 'rank 1 holds: from rank 0, tag bits 0x[0-9a-f]{15}7, 15 B'
	has "$output" '^Not seen: the meaning of the tags'
}

# The time that this takes is a figure of ./dev bench --top.
# bats test_tags=slow
@test "a_job_of_256_ranks_is_explained_in_a_few_lines" {
	patience=600
	use_hangs openmpi5
	start_hangs circle 256
	await_stall
	first_is '^Ranks 0 and 255 wait for each other in a circle\.$'
	has "$output" 'ranks 1-254 wait behind that'
	((${#lines[@]} < 8))
}
