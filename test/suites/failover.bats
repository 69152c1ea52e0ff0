#!/usr/bin/env bats
# Jobs on a cluster whose networks fail. No setting names an interface, unless a case is about that.
load common
load hosts
load mpi
load cluster
unset FI_TCP_IFACE FI_UDP_IFACE
export FI_LOG_LEVEL=warn

start() { # MPI [PROVIDER]
	local choice=(--provider "${provider:=${2-weft}}")
	use_mpi "$1"
	prepare_job "$builddir/test/mpi-programs"
	# Other providers offer each interface, and an MPI may take any.
	if [[ $provider == weft ]]; then choice=(); else export FI_TCP_IFACE=eth0; fi
	start_job weft-run "${choice[@]}" "${mpirun[@]}"
}

# Each rank must have run on this Weft, and have at least so many of each statistic.
finish() { # [NUMBER PATTERN]...
	local index pid line arguments=("$@")
	finish_job
	while read -r _ rank _ pid line; do
		has "$line" " on $prefix/lib/weft/libfabric.so"
		stats=$(stats_of "$provider" "$pid")
		at_least 1000000 '(tcp|rxm).(sent.(un)?tagged|received.read).bytes'
		for ((index = 0; index < $#; index += 2)); do at_least "${arguments[@]:index:2}"; done
	done < <(grep '^rank . pid' <<<"$output")
}

# Tell whether the connections of both hosts are on this network, and on no other.
is_on() { # NETWORK
	[[ $(on_both ss -Htn state established dst 198.18.0.0/16 | awk '{ print $3 }' | cut -d. -f3 | sort -u) == "$1" ]]
}

a_job_outlives_100_resets() { # MPI PROVIDER
	make_cluster
	with_atomics=yes start "$1" "$2"
	reset_sockets 100
	finish 100 connections.resumed
}
@test "a_job_outlives_100_resets mpich weft" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_100_resets openmpi4 weft" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_100_resets openmpi5 weft" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_100_resets openmpi5 tcp" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_100_resets mpich tcp;ofi_rxm" { call_title; }

a_job_outlives_an_outage() { # MPI PROVIDER SECONDS [MILLISECONDS-OF-ROUND-TRIP]
	make_cluster 1 "${@:4}"
	start "$1" "$2"
	outage "$3"
	finish
	(($(grep -oP 'longest took \K\d+' <<<"$output" | sort -n | tail -n 1) >= $3 - 1)) || fail "no step was held up: $output"
}
@test "a_job_outlives_an_outage mpich weft 2" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_an_outage openmpi4 weft 20 70" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_an_outage openmpi5 tcp 20 70" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_an_outage mpich tcp;ofi_rxm 20 70" { call_title; }

# bats test_tags=slow
@test "a_job_outlives_an_outage_just_short_of_the_timeout" {
	make_cluster 1
	FI_WEFT_TIMEOUT_MS=6000 start mpich
	outage 5.6
	finish
}

# Its host answers again in time, so the rank is only busy, for however long.
a_stopped_rank_outlasts_an_outage() { # PROVIDER
	local pid
	make_cluster 1
	FI_WEFT_TIMEOUT_MS=6000 start mpich "$1"
	pid=$(on 1 ss -Htnp state established dst 198.18.0.1 | grep -oP -m 1 'pid=\K\d+')
	kill -STOP "$pid"
	silence eth0
	sleep 5
	repair
	sleep 12
	kill -CONT "$pid"
	job_goes_on
	finish 1 connections.resumed
}
# bats test_tags=slow
@test "a_stopped_rank_outlasts_an_outage weft" { call_title; }
# bats test_tags=slow
@test "a_stopped_rank_outlasts_an_outage tcp;ofi_rxm" { call_title; }

# bats test_tags=slow
@test "a_job_moves_to_a_network_that_has_only_ipv6" {
	make_cluster
	for host in 0 1; do
		on $host sh -c "ip address flush dev eth1 && ip address add 2001:db8::$((host + 1))/64 dev eth1 nodad"
	done
	start mpich
	firewall 'iifname eth0 meta l4proto tcp reject with tcp reset'
	job_goes_on
	finish 1 connections.moved
	has "$output" 'moved to .*2001:db8::'
}

a_job_outlives_either_network() { # MPI silence|unplug
	make_cluster
	start "$1"
	await is_on 0
	"$2" eth1
	job_goes_on
	repair
	"$2" eth0
	job_goes_on
	await is_on 1
	finish 1 connections.moved
	has "$output" 'moved to .*198\.18\.1\.'
}
# bats test_tags=slow
@test "a_job_outlives_either_network openmpi4 silence" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_either_network mpich unplug" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_either_network openmpi5 silence" { call_title; }

@test "a_job_moves_away_and_back_and_follows_an_address_that_changes" {
	make_cluster
	start mpich
	silence eth0
	job_goes_on
	await is_on 1
	repair
	await is_on 0
	job_goes_on
	# Host 1 keeps none of the addresses that it had.
	on 1 sh -c 'ip address flush dev eth1 && ip address flush dev eth0 && ip address add 198.18.0.77/24 dev eth0'
	job_goes_on
	has "$(on 0 ss -Htn state established)" ' 198.18.0.77:'
	finish 3 connections.resumed 2 connections.moved
	has "$output" 'moved to .*198\.18\.1\.'
}

# The firewall has forgotten the connection, and resets it at its next keep-alive.
@test "a_reset_of_an_idle_connection_fails_no_receive" {
	local ports
	make_cluster
	FI_WEFT_TIMEOUT_MS=10000 start mpich
	pause_job
	ports=$(on 0 ss -Htn state established dst 198.18.0.2 | awk '{ print $3, $4 }' | grep -oP ':\K\d+' | paste -sd,)
	firewall "tcp sport { $ports } tcp dport { $ports } counter reject with tcp reset"
	await firewall_has_acted
	rm "$job/pause"
	job_goes_on
	finish 1 connections.resumed
}

a_job_finds_the_network_that_works() { # MPI VERDICT...
	make_cluster
	firewall "iifname eth0 meta l4proto tcp counter ${*:2}"
	start "$1"
	firewall_has_acted
	await is_on 1
	finish
}
@test "a_job_finds_the_network_that_works openmpi4 drop" { call_title; }
# bats test_tags=slow
@test "a_job_finds_the_network_that_works mpich reject with tcp reset" { call_title; }
# bats test_tags=slow
@test "a_job_finds_the_network_that_works openmpi5 reject with icmpx admin-prohibited" { call_title; }

# Both ranks have one port, so each finds itself at the address of the other's container bridge.
# bats test_tags=slow
@test "a_rank_does_not_take_its_own_host_for_its_peer" {
	make_cluster
	export FI_TCP_PORT_LOW_RANGE=4000 FI_TCP_PORT_HIGH_RANGE=4000
	on_both ip route replace default dev docker0
	start mpich
	reset_sockets 2
	finish 2 connections.resumed
}

# Whichever rank dials, the other would rather have eth0.
# bats test_tags=slow
@test "one_hosts_setting_keeps_the_job_off_a_network" {
	make_cluster
	firewall 'iifname eth0 meta l4proto tcp counter'
	# shellcheck disable=SC2016,SC2034
	before_rank=(sh -c '[ "$PMI_RANK" != "$CONFINED" ] || export FI_TCP_IFACE=eth1; exec "$@"' -)
	for rank in 0 1; do
		CONFINED=$rank start mpich
		reset_sockets 4
		finish 4 connections.resumed
	done
	run ! firewall_has_acted
}

@test "a_killed_peer_is_reported_within_a_second" {
	make_cluster
	firewall 'iifname eth0 meta l4proto tcp drop'
	export LD_LIBRARY_PATH=$prefix/lib/weft
	on 1 weft-check --listen 198.18.1.2:7000 &>"$scratch/listener" &
	run -0 on 0 weft-check --require-weft --connect 198.18.1.2:7000 -p weft \
		'death/a_short*second' 'death/a_directed*second'
	has "$output" '^weft-check: 2 passed, 0 failed, 0 skipped'
}

@test "a_host_that_stays_silent_fails_the_job_at_the_timeout" {
	local since
	make_cluster
	FI_WEFT_TIMEOUT_MS=1000 start mpich
	since=${EPOCHREALTIME/./}
	silence 'eth*'
	await job_has_ended
	((${EPOCHREALTIME/./} - since >= 1000000)) || fail "it failed too soon: $(<"$job/output")"
	run ! wait "$launcher"
	has "$(<"$job/output")" 'peer fi_weft://.*timed out'
}

# bats test_tags=slow
@test "an_ordinary_user_can_watch_a_job_survive" {
	use_mpi openmpi4
	export HOME=$scratch/home XDG_CONFIG_HOME=$scratch/home
	mkdir -p "$HOME"
	become_nobody
	run "${as_user[@]}" "$top/test/scripts/failing-network" "$prefix" --demo
	[[ $status != 77 ]] || skip "$output"
	[[ $status == 0 ]] || fail "$output"
	has "$output" 'moved to'
	has "$output" 'Both ranks found every result right'
}
