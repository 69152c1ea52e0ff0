#!/usr/bin/env bats
# ofi_rxd on bad paths: a provider that mistreats datagrams, and a firewall that drops them.
load common
load hosts
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig FI_PROVIDER_PATH=$scratch LD_LIBRARY_PATH=$prefix/lib/weft
export FI_UDP_IFACE=lo FI_WEFT_STATS=all
read -ra weft < <(pkg-config --cflags --libs weft)
compile=(gcc -O1 -g -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Werror -I"$top" "-Wl,-rpath,$prefix/lib")
[[ $WEFT_TEST_KIND != address ]] || compile+=("-fsanitize=address,undefined" -fno-sanitize-recover=all)
rounds=6
[[ ! ${WEFT_TEST_ALL-} ]] || rounds=20

plugin() { # NAME SOURCE...
	[[ -e $scratch/lib$1-fi.so ]] ||
		"${compile[@]}" -shared -fPIC -fvisibility=hidden "${@:2}" -o "$scratch/lib$1-fi.so" "${weft[@]}"
}

build() {
	plugin lossy "$top/test/layers/lossy.c"
	[[ -e $scratch/cases ]] ||
		"${compile[@]}" -rdynamic "$top"/test/layers/lossy_cases.c "$top"/src/tools/{tool,pattern}.c \
			-o "$scratch/cases" "${weft[@]}" "$LD_LIBRARY_PATH/libfabric.so.1"
}

# One thread drives both endpoints and taps their path, so one that closes cannot wait for the other.
run_case() { # LOWER CASE [ROUNDS]
	build
	run -0 "${enter[@]}" env FI_WEFT_LINGER_MS=0 FI_WEFT_PROGRESS_THREAD=no "$scratch/cases" "$1;ofi_rxd" "${@:2}"
}
enter=()

counted() { # AT-LEAST STATISTIC
	stats=$(stats_of) at_least "$1" "rxd.$2"
}

mistreat() { # PERCENT FAULT...
	local fault
	for fault in "${@:2}"; do export "FI_LOSSY_$fault=$1"; done
}

one_fault_at_a_time() { # FAULT STATISTIC
	mistreat 20 "$1"
	FI_LOSSY_SIZE=1472 run_case lossy stream 2
	counted 100 "$2"
}
@test "one_fault_at_a_time DROP datagrams.resent" { call_title; }
@test "one_fault_at_a_time DOUBLE datagrams.doubled" { call_title; }
@test "one_fault_at_a_time DELAY datagrams.early" { call_title; }
@test "one_fault_at_a_time REORDER datagrams.early" { call_title; }
@test "one_fault_at_a_time DAMAGE datagrams.dropped" { call_title; }

all_faults_at_once() { # DATAGRAM-SIZE SEED
	mistreat 20 DROP DOUBLE DELAY REORDER DAMAGE
	FI_LOSSY_SIZE=$1 FI_LOSSY_SEED=$2 run_case lossy stream $(($1 > 9000 ? rounds : rounds / 6))
	counted 100 datagrams.resent
	counted 20 datagrams.doubled
	counted 100 datagrams.dropped
}
@test "all_faults_at_once 1472 1" { call_title; }
@test "all_faults_at_once 65507 1" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 1472 2" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 65507 2" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 1472 3" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 65507 3" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 1472 4" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 65507 4" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 1472 5" { call_title; }
# bats test_tags=slow
@test "all_faults_at_once 65507 5" { call_title; }

# weft-check's ranks are separate processes, which also sleep. A case that leaves a peer unattended needs a sound path.
@test "weft_check_passes_with_faults" {
	build
	mistreat 10 DROP DOUBLE DELAY REORDER DAMAGE
	run -0 weft-check --require-weft -p 'lossy;ofi_rxd' message/every_size_unexpected
	has "$output" '^PASS lossy;ofi_rxd '
	lacks "$output" '^SKIP'
}

@test "clients_leave_nothing_unread_or_held" {
	run -0 weft-check --require-weft -p 'udp;ofi_rxd' 'departed/*'
	has "$output" '^PASS udp;ofi_rxd departed/last'
}

on_a_scripted_path() { # CASE
	[[ $1 != *_times_out ]] || export FI_WEFT_TIMEOUT_MS=500
	FI_LOSSY_SIZE=9000 run_case lossy "$1"
}
@test "on_a_scripted_path each_datagram_is_lost_in_turn" { call_title; }
@test "on_a_scripted_path a_close_carries_the_last_acknowledgement" { call_title; }
@test "on_a_scripted_path an_unanswered_call_times_out" { call_title; }
@test "on_a_scripted_path a_silent_peer_times_out" { call_title; }
@test "on_a_scripted_path a_path_for_short_datagrams_only_times_out" { call_title; }
@test "on_a_scripted_path a_restarted_peer_is_another" { call_title; }
@test "on_a_scripted_path junk_is_dropped" { call_title; }
@test "on_a_scripted_path a_flood_of_calls_is_bounded" { call_title; }
@test "on_a_scripted_path a_call_draws_two_replies_at_most" { call_title; }
@test "on_a_scripted_path another_version_is_told" { call_title; }

five_percent_lost_in_the_kernel() { # MTU
	command -v nft >/dev/null || skip "nftables is not installed"
	new_host
	on 0 ip link set lo mtu "$1"
	on 0 nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; };
		add rule inet loss in meta l4proto udp numgen random mod 100 < 5 counter drop' ||
		skip "this kernel lacks nftables, or its random numbers"
	enter=(nsenter -t "${hosts[0]}" -i -n)
	run_case udp stream "$rounds"
	counted 10 datagrams.resent
	run -0 "${enter[@]}" weft-perf -p 'udp;ofi_rxd' --verify -w 4 -s 8,1M latency bandwidth
	counted 1 datagrams.resent
	has "$(on 0 nft list ruleset)" 'counter packets [1-9]'
}
@test "five_percent_lost_in_the_kernel 1500" { call_title; }
@test "five_percent_lost_in_the_kernel 65536" { call_title; }

@test "addresses_need_not_be_of_sockets" {
	plugin unix_dgram "$top"/test/example/{datagram,name}.c
	run_case unix_dgram stream 2
	counted 100 datagrams.sent
}
