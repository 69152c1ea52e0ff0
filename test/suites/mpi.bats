#!/usr/bin/env bats
# The MPI suite on Weft, under each MPI.
load common
load mpi
load hosts

two_sided=('messages/*' 'communicators/*')
swaps=accumulates/compare_and_swap
one_sided=(--except "$swaps" 'transfers/*' 'accumulates/*')
short=(messages/every_pair_and_self_at_once transfers/fence accumulates/fetch_and_op)

passes() { # PROVIDER RANKS SUITE-ARGUMENT...
	run_suite "$@"
	require_proof "$1" "$2"
}

# The job passes, or else fails by the MPI's own fault: with the same signs as it does with no Weft
# and no settings.
passes_but_for_the_mpi() { # REASON SIGNS PROVIDER SUITE-ARGUMENT...
	local job=("${mpirun[@]}" -n 2 "$suite" "${@:4}")
	run timeout -k 5 60 weft-run -p "$3" "${job[@]}"
	if ((status == 0)); then
		for_each_rank "$3" 2 at_least 1 '.*.sent.(atomic|untagged).messages'
		return
	fi
	has "$output" "$2"
	lacks "$output" libweft
	run ! timeout -k 5 60 "${job[@]}"
	has "$output" "$2"
	skip "$1, as it does without Weft"
}

messages() { # MPI PROVIDER RANKS
	use_mpi "$1"
	passes "$2" "$3" "${two_sided[@]}"
}
@test "messages openmpi4 weft 2" { call_title; }
@test "messages openmpi4 tcp 2" { call_title; }
# bats test_tags=slow
@test "messages openmpi4 shm 2" { call_title; }
@test "messages openmpi5 weft 2" { call_title; }
@test "messages openmpi5 tcp 2" { call_title; }
@test "messages openmpi5 shm 2" { call_title; }
@test "messages mpich weft 2" { call_title; }
@test "messages mpich tcp 2" { call_title; }
@test "messages mpich shm 2" { call_title; }
@test "messages openmpi4 weft 4" { call_title; }
# bats test_tags=slow
@test "messages openmpi4 tcp 4" { call_title; }
# bats test_tags=slow
@test "messages impi weft 2" { call_title; }
# bats test_tags=slow
@test "messages impi tcp 2" { call_title; }
# bats test_tags=slow
@test "messages impi shm 2" { call_title; }
# bats test_tags=slow
@test "messages mvapich weft 2" { call_title; }
# bats test_tags=slow
@test "messages mvapich tcp 2" { call_title; }

# With no option, ob1 has Open MPI's own shared memory for short messages, and Weft for the rest.
ob1_shares_the_work() { # MPI
	local stats rank=any job
	use_mpi "$1"
	job=(weft-run "${mpirun[@]}" --mca pml ob1 -n 2 "$suite")
	run -0 "${job[@]}" messages/wildcards_hear_every_rank
	lacks "$output" "$warning|sent.(un)?tagged"
	run -0 "${job[@]}" --except "$truncation" "${two_sided[@]}"
	stats=$(stats_of weft)
	at_least 10000000 shm.sent.read.bytes
	FI_SHM_DISABLE_CMA=1 run -0 "${job[@]}" "${one_sided[@]}" messages/ping_pong_at_every_size
	stats=$(stats_of weft)
	at_least 2000000 shm.sent.write.bytes
	run -0 "${job[@]}" --multiple 'threads/*'
}
@test "ob1_shares_the_work openmpi4" { call_title; }
@test "ob1_shares_the_work openmpi5" { call_title; }

# The case makes 40 calls, and the window itself takes a few reads.
a_fetch_and_add_is_one_atomic() { # MPI
	local stats rank=any
	use_mpi "$1"
	run_suite weft 2 accumulates/fetch_and_op
	stats=$(stats_of weft)
	at_least 20 shm.sent.atomic.messages
	(($(total shm.sent.read.messages) < 10)) || fail "$stats"
	mpirun+=(--mca osc_rdma_acc_use_amo 0)
	run_suite weft 2 accumulates/fetch_and_op
	stats=$(stats_of weft)
	at_least 20 shm.sent.read.messages
}
@test "a_fetch_and_add_is_one_atomic openmpi4" { call_title; }
@test "a_fetch_and_add_is_one_atomic openmpi5" { call_title; }

open_mpi_truncates_under_ob1() { # MPI PROVIDER
	use_mpi "$1"
	passes_but_for_the_mpi "Open MPI's ob1 reads a long message past the end of a short buffer" \
		'class == MPI_ERR_TRUNCATE && is_intact.* does not hold' "$2" "$truncation"
}
@test "open_mpi_truncates_under_ob1 openmpi4 weft" { call_title; }
@test "open_mpi_truncates_under_ob1 openmpi5 shm" { call_title; }

# On one host, Open MPI makes an allocated window of shared memory, whatever its settings.
use_window() { # MPI KIND
	use_mpi "$1"
	is_like_mpich || [[ $2 != allocate ]] || use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
}

windows() { # MPI PROVIDER KIND
	local cases=("${one_sided[@]}")
	[[ $1 == openmpi4 ]] || cases=("${one_sided[@]:2}")
	[[ $1 != impi || $3 != dynamic ]] || windows_are_messages=yes
	use_window "$1" "$3"
	passes "$2" 2 --window "$3" "${cases[@]}"
}
@test "windows openmpi4 weft create" { call_title; }
@test "windows openmpi4 weft allocate" { call_title; }
@test "windows openmpi4 weft dynamic" { call_title; }
@test "windows openmpi4 tcp create" { call_title; }
# bats test_tags=slow
@test "windows openmpi4 shm create" { call_title; }
@test "windows openmpi5 weft create" { call_title; }
@test "windows openmpi5 weft allocate" { call_title; }
@test "windows openmpi5 weft dynamic" { call_title; }
@test "windows openmpi5 tcp create" { call_title; }
@test "windows openmpi5 shm create" { call_title; }
@test "windows mpich weft create" { call_title; }
@test "windows mpich weft allocate" { call_title; }
@test "windows mpich weft dynamic" { call_title; }
@test "windows mpich tcp create" { call_title; }
# bats test_tags=slow
@test "windows mpich shm create" { call_title; }
# bats test_tags=slow
@test "windows openmpi4 tcp allocate" { call_title; }
# bats test_tags=slow
@test "windows openmpi4 tcp dynamic" { call_title; }
# bats test_tags=slow
@test "windows openmpi4 shm allocate" { call_title; }
# bats test_tags=slow
@test "windows openmpi4 shm dynamic" { call_title; }
# bats test_tags=slow
@test "windows openmpi5 tcp allocate" { call_title; }
# bats test_tags=slow
@test "windows openmpi5 tcp dynamic" { call_title; }
# bats test_tags=slow
@test "windows openmpi5 shm allocate" { call_title; }
# bats test_tags=slow
@test "windows openmpi5 shm dynamic" { call_title; }
# bats test_tags=slow
@test "windows mpich tcp allocate" { call_title; }
# bats test_tags=slow
@test "windows mpich tcp dynamic" { call_title; }
# bats test_tags=slow
@test "windows mpich shm allocate" { call_title; }
# bats test_tags=slow
@test "windows mpich shm dynamic" { call_title; }
# bats test_tags=slow
@test "windows impi weft create" { call_title; }
# bats test_tags=slow
@test "windows impi weft allocate" { call_title; }
# bats test_tags=slow
@test "windows impi weft dynamic" { call_title; }
# bats test_tags=slow
@test "windows impi tcp create" { call_title; }
# bats test_tags=slow
@test "windows impi shm create" { call_title; }
# bats test_tags=slow
@test "windows mvapich weft create" { call_title; }
# bats test_tags=slow
@test "windows mvapich weft allocate" { call_title; }
# bats test_tags=slow
@test "windows mvapich weft dynamic" { call_title; }
# bats test_tags=slow
@test "windows mvapich tcp create" { call_title; }

open_mpi_4_swaps() { # PROVIDER KIND
	use_window openmpi4 "$2"
	passes_but_for_the_mpi "on one host, this Open MPI crashes in MPI_Compare_and_swap" \
		'\[ [0-9]\] .*\(ompi_osc_rdma_compare_and_swap' "$1" --window "$2" $swaps
}
@test "open_mpi_4_swaps weft create" { call_title; }
@test "open_mpi_4_swaps weft allocate" { call_title; }
@test "open_mpi_4_swaps weft dynamic" { call_title; }
@test "open_mpi_4_swaps tcp create" { call_title; }
# bats test_tags=slow
@test "open_mpi_4_swaps tcp allocate" { call_title; }
# bats test_tags=slow
@test "open_mpi_4_swaps tcp dynamic" { call_title; }

put_by_messages() {
	at_least "$put" 'shm.(sent.untagged|received.read).bytes'
	lacks "$stats" 'sent.(write|atomic)'
}

# The manual's way round that crash is the osc component pt2pt, which serves every window by messages.
open_mpi_4_windows_by_messages() { # KIND
	use_mpi openmpi4
	mpirun+=(--mca osc pt2pt)
	run_suite weft 2 --window "$1" --except '*shared*' 'transfers/*' 'accumulates/*'
	for_each_rank weft 2 put_by_messages
}
@test "open_mpi_4_windows_by_messages allocate" { call_title; }

threads() { # MPI PROVIDER
	use_mpi "$1"
	passes "$2" 2 --multiple 'threads/*'
}
@test "threads openmpi4 weft" { call_title; }
# bats test_tags=slow
@test "threads openmpi4 tcp" { call_title; }
# bats test_tags=slow
@test "threads openmpi4 shm" { call_title; }
@test "threads openmpi5 weft" { call_title; }
# bats test_tags=slow
@test "threads openmpi5 tcp" { call_title; }
@test "threads openmpi5 shm" { call_title; }
@test "threads mpich weft" { call_title; }
@test "threads mpich tcp" { call_title; }
# bats test_tags=slow
@test "threads mpich shm" { call_title; }
# bats test_tags=slow
@test "threads impi weft" { call_title; }
# bats test_tags=slow
@test "threads mvapich weft" { call_title; }

@test "mpich_picks_weft_unprompted" {
	use_mpi mpich
	lacks "$(weft-run --print | grep -v '^export OMPI_')" PROVIDER
	passes weft 2 messages/wildcards_hear_every_rank
}

# Each rank makes 20 calls in the first case, all of which must be atomics. Of its 43 in the second,
# most must be. MPICH's own locks go by messages.
mpich_accumulates_by_atomics() { # PROVIDER
	use_mpi mpich
	run_suite "$1" 2 accumulates/fetch_and_op
	for_each_rank "$1" 2 at_least 20 '.*.sent.atomic.messages'
	run_suite "$1" 2 accumulates/every_operation
	for_each_rank "$1" 2 at_least 22 '.*.sent.atomic.messages'
}
@test "mpich_accumulates_by_atomics weft" { call_title; }
@test "mpich_accumulates_by_atomics tcp" { call_title; }
# bats test_tags=slow
@test "mpich_accumulates_by_atomics shm" { call_title; }

@test "without_cross_process_copy" {
	use_mpi openmpi4
	FI_SHM_DISABLE_CMA=1 passes weft 2 'messages/*' transfers/fence
	lacks "$output" shm.copied
}

# Each rank has one neighbour on its own host, which is its partner, and two on the other.
took_both_links() {
	at_least 1000 'shm.received.(tagged|untagged).bytes'
	at_least 2000 'tcp.received.(tagged|untagged).bytes'
	has "$stats" ' shm.connections=1 .* tcp.connections=2 '
	lacks "$stats" 'shm.connections=[2-9]|tcp.connections=[3-9]'
}

four_ranks_on_two_hosts() { # MPI
	use_mpi "$1"
	unset FI_TCP_IFACE
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	for host in 0 1; do
		mkdir -p "$scratch/hosts/198.18.0.$((host + 1))"
		echo "${hosts[host]}" >"$scratch/hosts/198.18.0.$((host + 1))/pid"
	done
	use_remote_hosts 2 198.18.0.1 198.18.0.1 198.18.0.2
	mpirun=(nsenter -t "${hosts[0]}" -i -n -u "${mpirun[@]}")
	run_suite weft 4 messages/wildcards_hear_every_rank
	for_each_rank weft 4 took_both_links
	run_suite weft 4 "${short[@]}" $swaps
	for_each_rank weft 4 took_both_links
	[[ $1 != impi ]] || return 0 # It sends these accumulates as messages.
	stats=$output rank=any at_least 1 tcp.sent.atomic.messages
}
@test "four_ranks_on_two_hosts openmpi4" { call_title; }
@test "four_ranks_on_two_hosts openmpi5" { call_title; }
@test "four_ranks_on_two_hosts mpich" { call_title; }
# bats test_tags=slow
@test "four_ranks_on_two_hosts impi" { call_title; }
# bats test_tags=slow
@test "four_ranks_on_two_hosts mvapich" { call_title; }

# Open MPI reaches a window's state through the first rank of each host.
a_dynamic_window_on_two_hosts_of_two() { # MPI OSC-COMPONENT
	use_mpi "$1"
	[[ "$*" != "openmpi4 rdma" ]] ||
		skip "Open MPI 4.1.4 waits for a lock that it holds itself, as it does on stock libfabric"
	use_remote_hosts 2 127.0.0.1 127.0.0.2 127.0.0.3
	mpirun+=(--mca osc "$2")
	run_suite tcp 4 --window dynamic transfers/fence accumulates/sums_from_all_ranks
	for_each_rank tcp 4 at_least 2000000 'tcp.(sent.write|received.read).bytes'
}
@test "a_dynamic_window_on_two_hosts_of_two openmpi4 rdma" { call_title; }
@test "a_dynamic_window_on_two_hosts_of_two openmpi4 pt2pt" { call_title; }
@test "a_dynamic_window_on_two_hosts_of_two openmpi5 rdma" { call_title; }

hpcc_succeeds() { # PROVIDER
	local stats rank=any
	needs hpcc
	use_mpi openmpi4
	cd "$BATS_TEST_TMPDIR"
	sed -E 's/^[0-9]+( +Ns)/300\1/; s/^[0-9]+( +Ps)/1\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
	run -0 weft-run -p "$1" "${mpirun[@]}" -n 2 hpcc
	has "$(<hpccoutf.txt)" '^Success=1$'
	lacks "$(<hpccoutf.txt)" 'FAILED|\(failed\)'
	lacks "$output" "$warning"
	stats=$(stats_of "$1")
	at_least 10000000 "${1/weft/shm}.(sent.untagged|received.read).bytes"
}
@test "hpcc_succeeds weft" { call_title; }

# For the builds on other OFI headers.
a_short_job() { # MPI
	use_mpi "$1"
	passes weft 2 "${short[@]}"
}
# bats test_tags=headers,slow
@test "a_short_job openmpi4" { call_title; }
# bats test_tags=headers,slow
@test "a_short_job openmpi5" { call_title; }
# bats test_tags=headers,slow
@test "a_short_job mpich" { call_title; }

# Each long message is one read. A ticket would add a write and a read to it.
long_messages_take_no_ticket() { # MPI
	use_mpi "$1"
	run_suite 'tcp;ofi_rxm' 2 messages/ping_pong_at_every_size
	stats=$(stats_of 'tcp;ofi_rxm')
	at_least 2 rxm.copied.messages
	(($(total rxm.segments) < 2 * $(total rxm.copied.messages))) || fail "$stats"
}
@test "long_messages_take_no_ticket openmpi5" { call_title; }
@test "long_messages_take_no_ticket mpich" { call_title; }

finalize_does_not_sleep() { # MPI
	use_mpi "$1"
	compile_for_mpi "$scratch/$1/sleeps" "$top/test/mpi/sleeps.c" -rdynamic
	run -0 weft-run "${mpirun[@]}" -n 2 "$scratch/$1/sleeps"
	has "$output" "^library $prefix/lib/weft/"
	has "$output" '^slept 0$'
	lacks "$output" '^slept [1-9]'
}
@test "finalize_does_not_sleep openmpi4" { call_title; }
@test "finalize_does_not_sleep openmpi5" { call_title; }

# The mode bits with which an MPI's sends cannot be cancelled are not for the rest of its process.
another_client_is_not_taken_for_the_mpi() { # MPI
	use_mpi "$1"
	compile_for_mpi "$scratch/$1/client" "$top/test/mpi/client.c" -idirafter /usr/include "$prefix/lib/weft/libfabric.so.1" \
		-Wl,-rpath-link,"$prefix/lib" -Wl,--allow-shlib-undefined
	run -0 weft-run "${mpirun[@]}" -n 1 "$scratch/$1/client"
	[[ $(grep -cE '^(before|during|after): weft has mode 0$' <<<"$output") == 6 ]] || fail "$output"
}
@test "another_client_is_not_taken_for_the_mpi openmpi4" { call_title; }
@test "another_client_is_not_taken_for_the_mpi openmpi5" { call_title; }
@test "another_client_is_not_taken_for_the_mpi mpich" { call_title; }

# Open MPI's ofi btl refuses rxm by name, so 4.1 sends its windows as messages there, and 5
# takes its own tcp for them.
on_a_layer() { # MPI PROVIDER
	export FI_OFI_MRAIL_ADDR=127.0.0.1,127.0.0.2
	messages "$1" "$2" 2
	if [[ $2 != *rxm ]] || is_like_mpich; then
		windows "$1" "$2" create
	elif [[ $1 == openmpi4 ]]; then
		run_suite "$2" 2 --except '*shared*' 'transfers/*' 'accumulates/*'
		for_each_rank "$2" 2 at_least 2000000 rxm.sent.tagged.bytes
	else
		run_suite "$2" 2 'transfers/*' 'accumulates/*'
		for_each_rank "$2" 2 at_least 1 rxm.sent.tagged.bytes
	fi
	[[ ! ${WEFT_TEST_ALL-} || ($2 == *rxm && $1 == openmpi*) ]] || threads "$1" "$2"
}
@test "on_a_layer openmpi4 udp;ofi_rxd" { call_title; }
@test "on_a_layer openmpi4 tcp;ofi_rxm" { call_title; }
# bats test_tags=slow
@test "on_a_layer openmpi4 ofi_mrail" { call_title; }
@test "on_a_layer openmpi5 tcp;ofi_rxm" { call_title; }
# bats test_tags=slow
@test "on_a_layer mpich udp;ofi_rxd" { call_title; }
@test "on_a_layer mpich tcp;ofi_rxm" { call_title; }
@test "on_a_layer mpich ofi_mrail" { call_title; }
# bats test_tags=slow
@test "on_a_layer openmpi5 udp;ofi_rxd" { call_title; }
# bats test_tags=slow
@test "on_a_layer openmpi5 ofi_mrail" { call_title; }
# bats test_tags=slow
@test "on_a_layer impi tcp;ofi_rxm" { call_title; }
# bats test_tags=slow
@test "on_a_layer impi udp;ofi_rxd" { call_title; }
# bats test_tags=slow
@test "on_a_layer mvapich tcp;ofi_rxm" { call_title; }
# bats test_tags=slow
@test "on_a_layer mvapich udp;ofi_rxd" { call_title; }

statistics_are_by_rank_and_host() { # MPI
	local rank host
	use_mpi "$1"
	FI_WEFT_STATS=1 run_suite tcp 2 messages/every_pair_and_self_at_once
	host=$(hostname)
	for rank in 0 1; do
		has "$output" "^weft: rank $rank on $host: provider tcp, pid $(awk -v rank=$rank '$1 == "rank" && $2 == rank { print $4 }' <<<"$output")\$"
		has "$output" "^weft: rank $rank on [^ ]+: tcp +1 +[1-9]"
	done
	lacks "$output" ':stats:|^weft:.{96}'
}
@test "statistics_are_by_rank_and_host openmpi4" { call_title; }
@test "statistics_are_by_rank_and_host mpich" { call_title; }
