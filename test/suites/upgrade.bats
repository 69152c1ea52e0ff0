#!/usr/bin/env bats
# Under weft-run, a client that asks for a provider by name gets the best link. The client is the
# distribution's fi_pingpong.
load common
load hosts
unset FI_TCP_IFACE FI_UDP_IFACE
export FI_WEFT_STATS=all FI_WEFT_AUTH_KEY=shared
inside=(weft-run)
outside=(env LD_LIBRARY_PATH="$prefix/lib/weft")

# $server and $client start the two ends. The server is on the last host.
ping_pong() { # PROVIDER LINK
	local options=(-p "$1" -e rdm -m tagged -c -I 10 -S 1048576) last=$((${#hosts[@]} - 1)) address=127.0.0.1
	needs fi_pingpong ss
	((last == 0)) || address=198.18.0.2
	on $last "${server[@]}" fi_pingpong "${options[@]}" -B 7000 >"$scratch/server" 2>&1 &
	until [[ $(on $last ss -Hltn 'sport = 7000') ]]; do sleep 0.02; done
	run -0 on 0 "${client[@]}" fi_pingpong "${options[@]}" -P 7000 $address
	wait $! || fail "the server failed: $(<"$scratch/server")"
	has "$output" '^1m +10 +=10'
	has_stats "$1" " $2.connections=1 .*$2.sent.rendezvous.messages=10 "
}
server=("${inside[@]}") client=("${inside[@]}")

on_one_host_it_takes_shm() { # PROVIDER
	new_host
	ping_pong "$1" shm
}
@test "on_one_host_it_takes_shm tcp" { call_title; }
@test "on_one_host_it_takes_shm tcp;ofi_rxm" { call_title; }
@test "on_one_host_it_takes_shm udp;ofi_rxd" { call_title; }

between_hosts_it_takes_tcp() { # PROVIDER
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	ping_pong "$1" tcp
}
@test "between_hosts_it_takes_tcp tcp" { call_title; }
@test "between_hosts_it_takes_tcp tcp;ofi_rxm" { call_title; }
@test "between_hosts_it_takes_tcp udp;ofi_rxd" { call_title; }

it_talks_to_a_peer_outside() { # PROVIDER LINK
	new_host
	server=("${outside[@]}") client=("${inside[@]}")
	ping_pong "$1" "$2"
	server=("${inside[@]}") client=("${outside[@]}")
	ping_pong "$1" "$2"
}
@test "it_talks_to_a_peer_outside tcp tcp" { call_title; }
@test "it_talks_to_a_peer_outside tcp;ofi_rxm rxm" { call_title; }
@test "it_talks_to_a_peer_outside udp;ofi_rxd rxd" { call_title; }

@test "it_talks_to_a_peer_that_has_no_key" {
	new_host
	unset FI_WEFT_AUTH_KEY
	server=("${outside[@]}") client=(weft-run --no-key)
	ping_pong tcp tcp
}

a_named_provider_is_that_alone() { # PROVIDER LINK
	new_host
	server=(weft-run --provider "$1") client=(weft-run weft-run --provider "$1")
	ping_pong "$1" "$2"
	run -0 on 0 weft-run weft-perf -p "$1" -t 2 -s 8
	has_stats "$1" " $2.connections=1 "
}
@test "a_named_provider_is_that_alone tcp tcp" { call_title; }
@test "a_named_provider_is_that_alone tcp;ofi_rxm rxm" { call_title; }
@test "a_named_provider_is_that_alone udp;ofi_rxd rxd" { call_title; }

@test "the_settings_decide" {
	new_host
	server=("${outside[@]}" FI_WEFT_UPGRADE=Yes) client=("${server[@]}")
	ping_pong tcp shm
	server=(env FI_WEFT_UPGRADE=0 weft-run) client=("${server[@]}")
	ping_pong tcp tcp
	server=(env FI_WEFT_LINKS=^shm weft-run) client=(weft-run)
	ping_pong 'udp;ofi_rxd' tcp
}

@test "a_layer_over_tcp_takes_no_second_port_of_a_range" {
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	export FI_TCP_PORT_LOW_RANGE=7100 FI_TCP_PORT_HIGH_RANGE=7101
	ping_pong 'tcp;ofi_rxm' rxm
}

a_firewall_leaves_the_named_link() { # VERDICT
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	needs nft
	for host in 0 1; do
		on $host nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; };
			add rule inet wall in tcp dport 7000 accept; add rule inet wall in tcp sport 7000 accept;
			add rule inet wall in meta l4proto tcp counter $1" ||
			skip "this kernel lacks nftables, or its counters"
	done
	ping_pong 'udp;ofi_rxd' rxd
	has "$(on 0 nft list ruleset && on 1 nft list ruleset)" 'counter packets [1-9]'
}
@test "a_firewall_leaves_the_named_link drop" { call_title; }
# bats test_tags=slow
@test "a_firewall_leaves_the_named_link reject" { call_title; }
