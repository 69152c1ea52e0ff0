#!/usr/bin/env bats
# The udp provider where it takes a network: MTUs, two hosts, and the distribution's fi_pingpong.
load common
load hosts
export LD_LIBRARY_PATH=$prefix/lib/weft
unset FI_UDP_IFACE

longest() { # ARGUMENT...
	on 0 weft-info -v -p udp "$@" | sed -n 's/.*max_msg_size: //p' | head -n 1
}

@test "the_longest_message_follows_the_mtu" {
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	has "$(longest)" '^1472$'
	has "$(FI_UDP_IFACE=lo longest)" '^65507$'
	on 0 ip link set eth0 mtu 9000
	on 0 ip address add 2001:db8::1/64 dev eth0 nodad
	has "$(longest)" '^8972$'
	has "$(longest -a FI_SOCKADDR_IN6)" '^8952$'
	FI_UDP_IFACE=nowhere0 run ! on 0 weft-info -p udp
	has "$output" 'FI_UDP_IFACE="nowhere0".*eth0'
}

# The host's counter shows that the traffic was UDP, and the loader's log that it was Weft's.
@test "fi_pingpong_runs_between_hosts" {
	local options=(-p udp -e dgram -c -I 20)
	needs fi_pingpong
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	on 1 fi_pingpong "${options[@]}" -B 7000 >"$scratch/server" 2>&1 &
	for _ in {1..100}; do
		[[ -z $(on 1 ss -Hltn 'sport = 7000') ]] || break
		sleep 0.05
	done
	run -0 on 0 env LD_DEBUG=libs fi_pingpong "${options[@]}" -P 7000 198.18.0.2
	wait $! || fail "the server failed: $(<"$scratch/server")"
	has "$output" '^1k +20 +=20'
	has "$output" "calling init: $prefix/lib/weft/libfabric"
	has "$(on 0 grep '^Udp: [0-9]' /proc/net/snmp)" '^Udp: [0-9]{2,} '
}

# Each host learns the other's address from the group, and answers it directly.
hosts_meet_in_a_group() { # NETWORK PREFIX-LENGTH GROUP [WILDCARD]
	local nodes=("${1}1" "${1}2") port=7001
	needs_stock_libfabric
	[[ -z ${4-} ]] || nodes=("$4" "$4") port=7000
	# shellcheck disable=SC2046
	[[ -e $scratch/group ]] || gcc -o "$scratch/group" "$top/test/udp/group.c" $(pkg-config --cflags --libs libfabric)
	join_two_hosts "${1}1/$2" "${1}2/$2"
	on 1 "$scratch/group" "${nodes[1]}" $port "$3" >"$scratch/other" 2>&1 &
	run -0 on 0 "$scratch/group" "${nodes[0]}" $port "$3"
	wait $! || fail "$(<"$scratch/other")"
	has "$output" "${1}2]?:$port\$"
	has "$(<"$scratch/other")" "${1}1]?:$port\$"
}
@test "hosts_meet_in_a_group 198.18.0. 24 239.255.62.1 0.0.0.0" { call_title; }
@test "hosts_meet_in_a_group fe80:: 64 ff02::3e01" { call_title; }
# bats test_tags=slow
@test "hosts_meet_in_a_group 198.18.0. 24 239.255.62.1" { call_title; }
# bats test_tags=slow
@test "hosts_meet_in_a_group 2001:db8:: 64 ff05::3e01" { call_title; }

# A shaper with a short queue makes the kernel refuse sends, which must then wait and not be lost.
@test "a_slow_link_holds_senders_back" {
	new_host
	on 0 tc qdisc add dev lo root tbf rate 2mbit burst 2k limit 4k 2>/dev/null || skip "the kernel has no shaper"
	run -0 on 0 weft-check --require-weft -p udp udp/a_long_burst_waits_for_room
	has "$output" '^PASS '
	has "$(on 0 tc -s qdisc show dev lo)" 'dropped [1-9]'
}
