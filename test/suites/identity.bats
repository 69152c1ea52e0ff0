#!/usr/bin/env bats
# Servers and clients that do not know each other by the addresses that they call themselves.
load common
load hosts
unset FI_TCP_IFACE FI_UDP_IFACE
export FI_WEFT_STATS=all FI_WEFT_UPGRADE=0
declare -gA pids

setup_file() {
	gcc -O1 -o "$scratch/echo" "$top/test/echo/echo.c" -lfabric
}

cable() { # HOST ADDRESS HOST ADDRESS: join two hosts on a network of their own
	local name=eth$((++cables))
	on "$1" sh -ec "ip link add $name type veth peer name $name netns ${hosts[$3]}
		ip address add $2/24 dev $name; ip link set $name addrgenmode none up"
	on "$3" sh -ec "ip address add $4/24 dev $name; ip link set $name addrgenmode none up"
	until [[ $(on "$1" ip link show $name && on "$3" ip link show $name) == *'state UP'*'state UP'* ]]; do sleep 0.01; done
}

log_of() { # NAME
	cat "$BATS_TEST_TMPDIR/$1"
}

await_line() { # NAME PATTERN
	local until=$((SECONDS + 40))
	until grep -qE "$2" "$BATS_TEST_TMPDIR/$1"; do
		kill -0 "${pids[$1]}" && ((SECONDS < until)) || grep -qE "$2" "$BATS_TEST_TMPDIR/$1" ||
			fail "$1 did not print /$2/: $(tail -n 8 "$BATS_TEST_TMPDIR"/*)"
		sleep 0.01
	done
}

start_program() { # NAME HOST COMMAND...
	: >"$BATS_TEST_TMPDIR/$1"
	nsenter -t "${hosts[$2]}" -i -n -u "${@:3}" >>"$BATS_TEST_TMPDIR/$1" 2>&1 &
	pids[$1]=$!
	await_line "$1" '^open$'
}

start() { # NAME HOST ARGUMENT...
	start_program "$1" "$2" env LD_LIBRARY_PATH="$WEFT_TEST_LIBDIR/weft" "$scratch/echo" "$provider" "${@:3}"
}

goes_on() { # CLIENT
	await_line "$1" "^round $(($(log_of "$1" | grep -c ^round) + 3))$"
}

ends_well() { # CLIENT
	goes_on "$1"
	kill -USR1 "${pids[$1]}"
	wait "${pids[$1]}" || fail "$(log_of "$1")"
	output=$(log_of "$1") stats=$(stats_of "$provider")
	at_least 1 '(tcp|rxm).connections'
	kill -0 "${pids[server]}" || fail "$(log_of server)"
}

# The server's first message comes under the name that it has on its first network.
greet_on_the_second_network() { # PROVIDER
	provider=$1 cables=0
	new_host
	new_host
	cable 0 198.18.1.1 1 198.18.1.2
	cable 0 198.18.2.1 1 198.18.2.2
	ECHO_GREETED=$BATS_TEST_TMPDIR/go start client 1 call 7000 198.18.2.1 198.18.2.2
	start server 0 serve 7000 198.18.2.2
	await_line server '^greeted$'
	touch "$BATS_TEST_TMPDIR/go"
}

a_client_comes_by_the_second_network() { # PROVIDER
	greet_on_the_second_network "$1"
	ends_well client
	at_least 2 '(tcp|rxm).connections'
}
@test "a_client_comes_by_the_second_network weft" { call_title; }
# bats test_tags=slow
@test "a_client_comes_by_the_second_network tcp" { call_title; }
# bats test_tags=slow
@test "a_client_comes_by_the_second_network tcp;ofi_rxm" { call_title; }

@test "the_death_of_that_server_fails_a_directed_receive" {
	ECHO_WAITS=1 greet_on_the_second_network tcp
	await_line client '^greeted$'
	kill -KILL "${pids[server]}"
	await_line client 'peer .*198.18.[12].1:7000.*reset'
}

# Host 0 is the server's, at 172.17.0.2. Host 1 is its router, which forwards port 7000 of 198.18.0.1,
# and hides the clients behind its own address. Host 2 is a client's.
behind_a_router() { # PROVIDER
	provider=$1 cables=0
	needs nft ss
	new_host
	new_host
	new_host
	cable 0 172.17.0.2 1 172.17.0.1
	cable 1 198.18.0.1 2 198.18.0.2
	on 1 sysctl -qw net.ipv4.ip_forward=1
	on 1 nft 'table ip nat {
		chain in { type nat hook prerouting priority -100; ip daddr 198.18.0.1 tcp dport 7000 dnat to 172.17.0.2; }
		chain out { type nat hook postrouting priority 100; masquerade; }; }' ||
		skip "this kernel translates no addresses"
}

reset_sockets() { # HOST
	[[ $(on "$1" ss -HKtn state established 2>/dev/null) ]]
}

a_forwarded_port_survives_resets() { # PROVIDER flag|no_flag
	local host
	behind_a_router "$1"
	[[ $2 == no_flag ]] || export ECHO_FIREWALL=1
	start server 0 serve 7000
	start client 2 call 7000 198.18.0.1
	for host in 0 2 0 2; do
		goes_on client
		reset_sockets $host || skip "this kernel or user cannot reset sockets"
	done
	ends_well client
	at_least 4 connections.resumed
}
@test "a_forwarded_port_survives_resets weft flag" { call_title; }
@test "a_forwarded_port_survives_resets tcp no_flag" { call_title; }
# bats test_tags=slow
@test "a_forwarded_port_survives_resets tcp;ofi_rxm flag" { call_title; }
# bats test_tags=slow
@test "a_forwarded_port_survives_resets weft no_flag" { call_title; }
# bats test_tags=slow
@test "a_forwarded_port_survives_resets tcp flag" { call_title; }
# bats test_tags=slow
@test "a_forwarded_port_survives_resets tcp;ofi_rxm no_flag" { call_title; }

# The server's own dial goes to the router, which drops it.
a_waiting_send_takes_the_clients_connection() { # PROVIDER
	behind_a_router "$1"
	on 0 ip route add default via 172.17.0.1
	on 1 nft 'table ip wall { chain on { type filter hook forward priority 0; ct state new ip saddr 172.17.0.2 drop; }; }'
	start server 0 serve 7000 198.18.0.2
	ECHO_GREETED=/ start client 2 call 7000 198.18.0.1 198.18.0.2
	ends_well client
}
@test "a_waiting_send_takes_the_clients_connection weft" { call_title; }
# bats test_tags=slow
@test "a_waiting_send_takes_the_clients_connection tcp" { call_title; }

# Put a new host at 172.17.0.2, behind a router of its own that is joined to host 1.
new_container() {
	local router=${#hosts[@]}
	new_host
	new_host
	cable "$router" 172.17.0.1 $((router + 1)) 172.17.0.2
	cable 1 "198.18.$router.1" "$router" "198.18.$router.2"
	on $((router + 1)) ip route add default via 172.17.0.1
	on "$router" sh -ec "ip route add default via 198.18.$router.1; sysctl -qw net.ipv4.ip_forward=1
		nft 'table ip nat { chain out { type nat hook postrouting priority 100; masquerade; }; }'"
}

# Both clients have the server's address. With one port to choose from, they have one name on tcp.
clients_with_one_address_get_their_own_answers() { # PROVIDER PORT
	behind_a_router "$1"
	new_container
	new_container
	start server 0 serve 7000
	export FI_TCP_PORT_LOW_RANGE=$2 FI_TCP_PORT_HIGH_RANGE=$2
	start first 4 call 7000 198.18.0.1
	goes_on first
	start second 6 call 7000 198.18.0.1
	goes_on second
	reset_sockets 0 || true
	ends_well first
	ends_well second
	has "$(log_of server | grep ^client | sort -u | wc -l)" '^2$'
}
@test "clients_with_one_address_get_their_own_answers weft 7000" { call_title; }
@test "clients_with_one_address_get_their_own_answers tcp 7001" { call_title; }
# bats test_tags=slow
@test "clients_with_one_address_get_their_own_answers tcp 7000" { call_title; }
# bats test_tags=slow
@test "clients_with_one_address_get_their_own_answers tcp;ofi_rxm 7001" { call_title; }

# Without FI_SOURCE_ERR the server has only the name to tell its clients by.
a_name_that_is_taken_is_refused() { # PORT COMPLAINT
	behind_a_router tcp
	new_container
	ECHO_BLIND=1 start server 0 serve 7000
	export FI_TCP_PORT_LOW_RANGE=$1 FI_TCP_PORT_HIGH_RANGE=$1 FI_WEFT_TIMEOUT_MS=300
	if (($1 != 7000)); then
		new_container
		start first 6 call 7000 198.18.0.1
		await_line server '^heard$'
	fi
	start second 4 call 7000 198.18.0.1
	await_line second "$2"
}
@test "a_name_that_is_taken_is_refused 7000 has.this.endpoint's.own.address" { call_title; }
# bats test_tags=slow
@test "a_name_that_is_taken_is_refused 7001 another.endpoint.with.this.address" { call_title; }

# The tunnel's mouth is on the client's own host, which refuses connections while the relay is gone.
a_tunnel_is_restarted() { # PROVIDER SECONDS
	provider=$1 cables=0
	needs python3
	new_host
	new_host
	cable 0 198.18.0.1 1 198.18.0.2
	start server 0 serve 7000
	start_program relay 1 python3 -B "$top/test/echo/relay.py" 127.0.0.1 198.18.0.1 7000
	start client 1 call 7000 127.0.0.1
	goes_on client
	# Only the relay may pass, so that the connection cannot move to the server's own address.
	needs nft
	on 1 nft "table ip wall { chain out { type filter hook output priority 0; ip daddr 198.18.0.1 tcp flags syn drop; }; }"
	kill -KILL "${pids[relay]}"
	wait "${pids[relay]}" || true
	sleep "$2"
	on 0 ip address add 198.18.0.3/24 dev eth1
	start_program relay 1 python3 -B "$top/test/echo/relay.py" 127.0.0.1 198.18.0.3 7000
	ends_well client
	at_least 1 connections.resumed
}
@test "a_tunnel_is_restarted weft 1" { call_title; }
# bats test_tags=slow
@test "a_tunnel_is_restarted tcp 5" { call_title; }
# bats test_tags=slow
@test "a_tunnel_is_restarted tcp;ofi_rxm 1" { call_title; }
