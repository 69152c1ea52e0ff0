#!/usr/bin/env bats
# Hosts and their networks.
load common
load hosts
unset FI_TCP_IFACE FI_UDP_IFACE
export FI_WEFT_STATS=all

@test "hosts_share_no_ipc_namespace" {
	new_host
	new_host
	has "$({ readlink /proc/self/ns/ipc && on 0 readlink /proc/self/ns/ipc && on 1 readlink /proc/self/ns/ipc; } | sort -u | wc -l)" '^3$'
}

two_hosts_take_tcp() { # PROVIDER ADDRESS-0 ADDRESS-1 [SCOPE]
	local listen=${3%/*}${4-}
	[[ $listen != *:* ]] || listen=[$listen]
	join_two_hosts "$2" "$3"
	on 1 weft-run weft-perf --listen "$listen:7000" >"$scratch/server" 2>&1 &
	run -0 on 0 weft-run weft-perf --connect "$listen:7000" -p "$1" --verify -t 2 -s 8,20K,2M
	wait $! || fail "$(<"$scratch/server")"
	has_stats "$1" " tcp.connections=1 "
	has "$output" 'Every payload was checked'
}
@test "two_hosts_take_tcp weft 198.18.0.1/24 198.18.0.2/24" { call_title; }
@test "two_hosts_take_tcp weft 2001:db8::1/64 2001:db8::2/64" { call_title; }
@test "two_hosts_take_tcp weft fe80::1/64 fe80::2/64 %eth0" { call_title; }
@test "two_hosts_take_tcp tcp 198.18.0.1/24 198.18.0.2/24" { call_title; }
@test "two_hosts_take_tcp tcp 2001:db8::1/64 2001:db8::2/64" { call_title; }
@test "two_hosts_take_tcp tcp fe80::1/64 fe80::2/64 %eth0" { call_title; }

loopback_alone_is_enough() { # PROVIDER LINK
	new_host
	run -0 on 0 weft-run weft-perf -p "$1" -t 2 -s 8
	has_stats "$1" " $2.connections=1 "
}
@test "loopback_alone_is_enough weft shm" { call_title; }
@test "loopback_alone_is_enough tcp tcp" { call_title; }

@test "no_network_still_leaves_shm" {
	needs fi_info
	new_host
	on 0 ip link set lo down
	run -0 on 0 weft-run weft-perf -t 2 -s 8
	has_stats weft " shm.connections=1 "
	lacks "$(on 0 weft-run fi_info -v)" FI_REMOTE_COMM
}

@test "settings_narrow_links_and_ports" {
	new_host
	export FI_WEFT_LINKS=^shm FI_TCP_PORT_LOW_RANGE=4000
	FI_TCP_PORT_HIGH_RANGE=4001 run -0 on 0 weft-run weft-perf -t 2 -s 8
	has_stats weft " tcp.connections=1 "
	FI_LOG_LEVEL=warn FI_TCP_PORT_HIGH_RANGE=4000 run ! on 0 weft-run weft-perf
	has "$output" 'every port from FI_TCP_PORT_LOW_RANGE'
}

@test "the_routed_interface_comes_first" {
	local number=0 name type
	needs fi_info
	new_host
	for name in docker0 a-down eth1 eth2; do
		on 0 ip link add $name type veth peer name "$name.p"
		on 0 ip address add 198.18.$((++number)).1/24 dev $name
		[[ $name == a-down ]] || on 0 sh -c "ip link set $name.p addrgenmode none up; ip link set $name addrgenmode none up"
	done
	until [[ $(on 0 ip link | grep -c 'state UP') == 6 ]]; do sleep 0.02; done
	on 0 ip route add default dev eth2
	for type in FI_EP_RDM FI_EP_MSG; do
		has "$(on 0 weft-run fi_info -p 'tcp;^ofi_rxm' -t $type | sed -n 's/.*domain: //p' | uniq | xargs)" '^eth2 eth1 docker0 lo$'
	done
	has "$(on 0 weft-run fi_info -p weft -v)" 'src_addr: fi_weft://198.18.4.1:0/'
	has "$(FI_TCP_IFACE=eth1 on 0 weft-run fi_info -p weft -v)" 'src_addr: fi_weft://198.18.3.1:0/'
}

@test "a_host_that_goes_silent_ends_in_an_error" {
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	export FI_WEFT_TIMEOUT_MS=1000 FI_WEFT_LINGER_MS=0
	nsenter -t "${hosts[1]}" -i -n weft-run weft-perf --listen 7000 >/dev/null 2>&1 &
	# Take the listener's address away once data flows.
	(until on 1 ss -Htni | grep -qE 'bytes_received:[0-9]{8}'; do sleep 0.05; done &&
		on 1 ip address flush dev eth0) &
	# With 4096 messages in flight, some sends are under way at any moment.
	run ! on 0 weft-run weft-perf --connect 198.18.0.2:7000 -t 30000 -s 16M -w 4096 rate
	has "$output" 'timed out.*peer fi_weft://198.18.0.2:[0-9]+/\w+ \(tcp\)'
}

@test "another_user_gets_no_shared_memory" {
	new_host
	setpriv --reuid 65534 true 2>/dev/null || skip "only root can be another user"
	export FI_WEFT_AUTH_KEY=shared-by-the-two-users
	open_scratch_to_other_users
	cp -a "$prefix" "$scratch/prefix"
	on 0 setpriv --reuid 65534 "$scratch/prefix/bin/weft-run" "$scratch/prefix/bin/weft-perf" --listen 7000 &
	FI_LOG_LEVEL=warn run -0 on 0 weft-run weft-perf --connect 127.0.0.1:7000 -t 2 -s 8
	wait $!
	has "$output" 'no memory is shared with a peer of user 65534'
	has_stats weft ' tcp.connections=1 '
}

@test "peers_in_other_pid_namespaces_still_share_memory" {
	new_host
	on 0 unshare -pf weft-run weft-perf --listen 7000 &
	run -0 on 0 unshare -pf weft-run weft-perf --connect 127.0.0.1:7000 --verify -t 2 -s 8,4M
	wait $!
	has_stats weft ' shm.connections=1 .*shm.received.rendezvous'
	lacks "$output" copied
}

@test "the_table_of_statistics_keeps_the_end_of_a_long_host_name" {
	local host=a-very-long-name-of-a-worker-17.example
	unshare -u true 2>/dev/null || skip "this user may not make a UTS namespace"
	run -0 unshare -u sh -c "hostname $host && SLURM_STEP_ID=0 SLURM_PROCID=123456 FI_WEFT_STATS=1 weft-run --no-key weft-perf -t 2 -s 8"
	has "$output" "^weft: rank 123456 on $host: provider weft, pid [0-9]+\$"
	has "$output" '^weft: rank 123456 on \*worker-17: shm +1 +[1-9]'
	lacks "$output" '^weft:.{96}'
}
