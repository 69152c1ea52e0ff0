#!/usr/bin/env bats
# verbs, on the kernel's soft devices. run-in-guest runs this file in the guest, in a directory that
# has the programs which it compiled. A case is tagged with the drivers that it is for. One that
# repeats on siw what rxe has shown is also tagged siw-slow.
# shellcheck disable=SC2030,SC2031,SC2154 # As in test/suites/.shellcheckrc.
load ../suites/common
load ../suites/mpi
unset FI_WEFT_STATS
undo=: # Commands that put the guest's network back as it was.

teardown() {
	disown -a
	kill_descendants $$
	eval "$undo"
} 2>/dev/null

# bats test_tags=rxe,siw,siw-slow
@test "the_module_is_loaded_and_the_cache_is_on" {
	run -0 weft-info -p verbs
	has "$output" "^ +domain: $RDMA_VM_DEV$"
	output=$(weft-info --doctor 2>&1) || true
	has "$output" '^ok +verbs: its module is loaded'
	has "$output" '^ok +cache: registrations can be cached'
}

# bats test_tags=rxe
@test "the_device_never_reads_a_stale_registration" {
	run -0 ./cache
	has "$output" "^8 registrations on $RDMA_VM_DEV$"
}

# bats test_tags=siw
@test "iwarp_has_no_datagrams" {
	run -1 weft-info -p verbs -t FI_EP_DGRAM
	has "$output" 'verbs: ep_attr->type: wanted FI_EP_DGRAM'
}

fi_pingpong_runs() { # TYPE LAST-SIZE [OPTION...]
	local options=(-p verbs -e "$1" -c -I 3 "${@:3}") port=$((20000 + RANDOM % 10000))
	export LD_LIBRARY_PATH=$prefix/lib/weft
	run -0 fi_info --version
	has "$output" Weft
	timeout 120 fi_pingpong "${options[@]}" -B $port >"$scratch/server" 2>&1 &
	until grep -q ":$(printf %04X $port) " /proc/net/tcp || ! kill -0 $!; do sleep 0.2; done
	run -0 fi_pingpong "${options[@]}" -P $port "$RDMA_VM_ADDR"
	wait $! || fail "the server failed: $(<"$scratch/server")"
	has "$output" "^$2 +3 +=3"
}
# bats test_tags=rxe,siw,siw-slow
@test "fi_pingpong_runs rdm 4k -S 4096 -m tagged" { call_title; }
# bats test_tags=rxe
@test "fi_pingpong_runs dgram 1k" { call_title; }
# bats test_tags=rxe,slow
@test "fi_pingpong_runs msg 4k -S 4096" { call_title; }
# bats test_tags=rxe,siw,slow
@test "fi_pingpong_runs rdm 1m" { call_title; }
# bats test_tags=rxe,siw,slow
@test "fi_pingpong_runs msg 1m" { call_title; }

weft_takes_the_link() { # LINK [FI_WEFT_LINKS]
	run -0 env FI_WEFT_LINKS="${2-}" FI_WEFT_STATS=all weft-run weft-perf -p weft --verify -s 8,128K -t 1 latency
	has "$output" " $1.sent.eager.messages=[1-9]"
	lacks "${output//$1./}" '(shm|rxm|tcp)\.connections'
}
# bats test_tags=rxe,siw,siw-slow
@test "weft_takes_the_link rxm ^shm" { call_title; }
# bats test_tags=rxe,siw,slow
@test "weft_takes_the_link shm" { call_title; }

# bats test_tags=rxe,siw,slow
@test "each_request_is_traced" {
	local stage
	run -0 env FI_LOG_LEVEL=debug weft-run weft-perf -p verbs -s 128K -t 1 latency
	for stage in 'request.*awaiting its receive' 'receive.*reading' 'receive.*done' 'request.*done'; do
		has "$output" "$stage"
	done
}

# The two ends of weft have different settings, and no shm.
weft_falls_back_to_tcp() { # LISTENERS-SETTING
	local port=$((20000 + RANDOM % 10000))
	export FI_WEFT_LINKS=^shm FI_WEFT_STATS=all FI_VERBS_IFACE=dummy0 FI_VERBS_CONNECT_TIMEOUT_MS=2000
	timeout 120 env "$1" weft-run weft-perf --listen $port >"$scratch/server" 2>&1 &
	run -0 weft-run weft-perf --connect "$RDMA_VM_ADDR:$port" -p weft --verify -s 8,128K -t 1 latency
	wait $! || fail "the listener failed: $(<"$scratch/server")"
	has "$output" ' tcp.sent.eager.messages=[1-9]'
	lacks "$output" '(shm|rxm)\.connections'
}
# bats test_tags=rxe,siw,slow
@test "weft_falls_back_to_tcp FI_WEFT_LINKS=tcp" { call_title; }

# Give the guest a second device until the case ends. That device cannot reach the first.
add_device() { # ADDRESS...
	((EUID == 0)) || skip "only root may give the guest a device"
	undo='rdma link delete second; ip link delete dummy1'
	ip link add dummy1 mtu 9000 up type dummy
	ip address add dev dummy1 "$@"
	rdma link add second type "${RDMA_VM_DEV%0}" netdev dummy1
	chmod 666 /dev/infiniband/*
}

# bats test_tags=rxe,slow
@test "weft_falls_back_between_networks" {
	add_device 203.0.113.1/24
	run -0 env FI_VERBS_IFACE=dummy1 weft-info -p verbs
	weft_falls_back_to_tcp FI_VERBS_IFACE=dummy1
}

# bats test_tags=rxe
@test "a_wrong_interface_is_no_reason_for_tcp" {
	local name
	for name in nosuch lo ^nosuch; do
		run -1 env FI_VERBS_IFACE=$name weft-info -p weft
		has "$output" 'FI_VERBS_IFACE=.* is not valid'
	done
}

each_type_runs_on_ipv6() { # SCOPE
	if [[ $1 == global ]]; then
		add_device 2001:db8::1/64 nodad
	else
		add_device fe80::1/64 nodad
	fi
	export FI_VERBS_IFACE=dummy1
	run -0 weft-run fi_info -p verbs -v
	has "$output" 'src_addr: fi_sockaddr_in6://'
	lacks "$output" 'fi_sockaddr_in:'
	run -0 weft-run weft-check --require-weft -t 4 -p 'verbs;ofi_rxm' 'address/server_starts*' rma/shapes_differ
	lacks "$output" '^SKIP'
	run -0 weft-run weft-check --require-weft -t 4 -p verbs 'msg_request/gather*' 'datagram/a_known*'
	lacks "$output" '^SKIP'
}
# bats test_tags=rxe,siw,slow
@test "each_type_runs_on_ipv6 global" { call_title; }
# bats test_tags=rxe,siw,slow
@test "each_type_runs_on_ipv6 link-local" { call_title; }

# Open MPI's ofi btl refuses rxm by name, so Open MPI sends its windows as messages there, and opens
# an endpoint of rxd that stays idle.
open_mpi_passes() { # PROVIDER SUITE-ARGUMENT...
	use_mpi openmpi4
	export FI_WEFT_STATS=all FI_WEFT_LINKS=^shm
	run_suite "$1" 2 "${@:2}"
	output=$(grep -v 'ofi_rxd:stats:$' <<<"$output")
	for_each_rank "${1/verbs/verbs;ofi_rxm}" 2 went_by_verbs
}
# bats test_tags=rxe
@test "open_mpi_passes verbs messages/every_pair_and_self_at_once" { call_title; }
# bats test_tags=rxe,siw,slow
@test "open_mpi_passes verbs messages/* communicators/*" { call_title; }
# bats test_tags=rxe,siw,slow
@test "open_mpi_passes weft messages/* communicators/*" { call_title; }
# bats test_tags=rxe,siw,slow
@test "open_mpi_passes verbs --except *shared* transfers/* accumulates/*" { call_title; }
# On one host, this Open MPI's own one-sided transport crashes in a swap, with any provider.
# bats test_tags=rxe,siw,slow
@test "open_mpi_passes weft --except accumulates/compare_and_swap transfers/* accumulates/*" { call_title; }

went_by_verbs() {
	local bytes='(sent.(tagged|untagged|write)|received.read).bytes'
	at_least $((sent + put + 1)) "(self|rxm).$bytes"
	at_least 1000000 "rxm.$bytes"
	at_least 1 rxm.verbs.posts
	lacks "$stats" '(shm|tcp).connections=[1-9]'
}

# Run one end of the exchange in the background, with its output in a file named after its role.
start_peer() { # weft|stock|plain listen|call ARGUMENT...
	local command=(./msg_ofi)
	[[ $1 != weft ]] || command=(env LD_LIBRARY_PATH="$prefix/lib/weft" ./msg_ofi)
	[[ $1 != plain ]] || command=(./msg_plain)
	: >"$scratch/$2"
	timeout 100 "${command[@]}" "$2" "$RDMA_VM_ADDR" "${@:3}" >"$scratch/$2" 2>&1 &
}

await_line() { # ROLE LINE PROCESS
	until grep -qx "$2" "$scratch/$1"; do
		kill -0 "$3" || fail "it ended before \"$2\": $(<"$scratch/$1")"
		sleep 0.1
	done
}

await_peer() { # weft|stock|plain ROLE PROCESS
	wait "$3" || fail "$1 failed to $2: $(<"$scratch/$2")"
	output=$(<"$scratch/$2")
	has "$output" '^exchanged$'
	[[ $1 != weft ]] || has "$output" "^verbs in $prefix/.*libweft.so"
	[[ $1 != stock ]] || has "$output" '^verbs in (/usr)?/lib/.*libfabric.so'
}

# Stock libfabric puts a header of its own before private data, so exchanges with it use no private data.
sends_reads_and_writes_go_between() { # LISTENER CALLER
	local arguments=($((20000 + RANDOM % 10000))) listener
	[[ $1 == stock || $2 == stock ]] || arguments+=("sixteen bytes ok")
	start_peer "$1" listen "${arguments[@]}"
	listener=$!
	await_line listen listening $listener
	start_peer "$2" call "${arguments[@]}"
	await_peer "$2" call $!
	await_peer "$1" listen $listener
}
# bats test_tags=rxe,siw
@test "sends_reads_and_writes_go_between plain weft" { call_title; }
# bats test_tags=rxe,siw,siw-slow
@test "sends_reads_and_writes_go_between weft stock" { call_title; }
# bats test_tags=rxe,siw,slow
@test "sends_reads_and_writes_go_between weft plain" { call_title; }
# bats test_tags=rxe,siw,slow
@test "sends_reads_and_writes_go_between stock weft" { call_title; }

# The remaining cases take the guest's one interface down for a moment, so they come last.
a_job_outlives_its_port() { # PROVIDER
	((EUID == 0)) || skip "only root may take the guest's interface down"
	undo='ip link set dummy0 up carrier on'
	run -0 env RDMA_VM_PORT_MAY_GO=1 FI_TCP_IFACE=lo weft-run weft-check --require-weft -t 8 -p "$1" 'port/*'
	has "$output" '^weft-check: 1 passed, 0 failed'
}
# bats test_tags=rxe,siw,siw-slow
@test "a_job_outlives_its_port weft" { call_title; }
# bats test_tags=rxe,siw,slow
@test "a_job_outlives_its_port verbs;ofi_rxm" { call_title; }

# bats test_tags=rxe
@test "a_port_that_goes_down_is_named" {
	local port=$((20000 + RANDOM % 10000)) listener caller iface
	((EUID == 0)) || skip "only root may take the guest's interface down"
	iface=$(<"/sys/class/infiniband/$RDMA_VM_DEV/ports/1/gid_attrs/ndevs/0")
	export HOLD=1
	start_peer weft listen $port
	listener=$!
	await_line listen listening $listener
	start_peer weft call $port
	caller=$!
	await_line listen holding $listener
	await_line call holding $caller
	undo="ip link set $iface up"
	ip link set "$iface" down
	await_peer weft listen $listener
	await_peer weft call $caller
	has "$(cat "$scratch"/{listen,call})" "(it|the link) is down"
	run -1 weft-info -p verbs
	has "$output" "verbs: .*port.* is down.*$RDMA_VM_DEV"
}
