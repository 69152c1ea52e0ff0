#!/usr/bin/env bats
# ofi_mrail: its settings, its kinds of rail, and rails that are slow or vanish.
load common
load hosts
load mpi
export FI_OFI_MRAIL_ADDR=127.0.0.1,127.0.0.2

@test "with_no_rails_it_says_so" {
	run -1 env -u FI_OFI_MRAIL_ADDR weft-info -p ofi_mrail
	has "$output" 'ofi_mrail: FI_OFI_MRAIL_ADDR names no rail'
}

a_bad_setting_names_itself() { # NAME VALUE CULPRIT
	run -1 env "FI_OFI_MRAIL_$1=$2" weft-info -p ofi_mrail
	has "$output" "FI_OFI_MRAIL_$1=.* is not valid: it accepts .*not \"$3\""
}
@test "a_bad_setting_names_itself ADDR lo,192.0.2.77 192.0.2.77" { call_title; }
@test "a_bad_setting_names_itself ADDR with nine rails" {
	a_bad_setting_names_itself ADDR "$(printf %s, 127.0.0.{1..9})" 127.0.0.9
}
@test "a_bad_setting_names_itself CONFIG 16k:fixed,-1:stripes -1:stripes" { call_title; }
@test "a_bad_setting_names_itself CONFIG 16k:fixed,8k:striping 8k:striping" { call_title; }
@test "a_bad_setting_names_itself CONFIG fixed fixed" { call_title; }

@test "rails_are_read_as_people_type_them" {
	local rails
	for rails in ' lo, 127.0.0.2,' localhost,lo fi_sockaddr_in://127.0.0.1,127.0.0.3; do
		run -0 env FI_OFI_MRAIL_ADDR="$rails" weft-info -v -p ofi_mrail
		has "$output" 'src_addr: fi_sockaddr_in://127.0.0.1:0'
	done
	run -0 env -u FI_OFI_MRAIL_ADDR FI_OFI_MRAIL_ADDR_STRC=127.0.0.9 weft-info -v -p ofi_mrail
	has "$output" 'src_addr: fi_sockaddr_in://127.0.0.9:0'
}

it_runs_on() { # PROVIDER
	run -0 env -u FI_WEFT_STATS weft-run weft-check -p "$1" 'rails/*' 'rma/*_plain' 'fault/death*' \
		'message/every_size_unexpected' 'departed/last*'
	(($(grep -c '^PASS' <<<"$output") >= 9)) || fail "$output"
}
@test "it_runs_on tcp;ofi_rxm;ofi_mrail" { call_title; }
@test "it_runs_on udp;ofi_rxd;ofi_mrail" { call_title; }

@test "eight_rails_all_carry_data" {
	run -0 env FI_OFI_MRAIL_ADDR="$(echo 127.0.0.{1..8})" weft-run weft-perf -p ofi_mrail --verify -s 4M -t 50 bandwidth
	stats=$output rank=any
	for rail in {0..7}; do at_least 1000000 "mrail.rail$rail.(sent|copied).bytes"; done
}

# This is no measure of speed: it only counts which rail was given the bytes.
a_slow_rail_is_given_less() { # PROVIDER
	new_host
	on 0 "$top/test/scripts/shape-rails" 1gbit 50mbit || skip "this kernel has no htb shaper"
	run -0 on 0 weft-run weft-perf -p "$1" --verify -s 4M -w 4 -t 700 bandwidth
	stats=$output rank=any
	at_least $((2 * $(total 'mrail.rail1.(sent|copied).bytes'))) 'mrail.rail0.(sent|copied).bytes'
}
@test "a_slow_rail_is_given_less ofi_mrail" { call_title; }
@test "a_slow_rail_is_given_less udp;ofi_mrail" { call_title; }

far_hosts=(198.51.100.2 203.0.113.2)
two_hosts_with_two_links() {
	join_two_hosts 198.51.100.1/24 198.51.100.2/24
	on 0 ip link add eth1 type veth peer name eth1 netns "${hosts[1]}"
	for host in 0 1; do
		on $host ip address add 203.0.113.$((host + 1))/24 dev eth1
		on $host ip link set eth1 up
	done
	until on 0 ip link show eth1 | grep -q 'state UP'; do sleep 0.02; done
	export FI_OFI_MRAIL_ADDR=eth0,eth1
}

@test "interfaces_are_rails" {
	two_hosts_with_two_links
	on 1 weft-run weft-check --listen 7000 >/dev/null &
	run -0 on 0 weft-run weft-check --connect 198.51.100.2:7000 -p ofi_mrail 'rails/*_policy' 'rails/order*'
	has "$output" '^weft-check: 2 passed, 0 failed, 0 skipped'
	wait $!
}

sent_on() { # INTERFACE
	on 0 cat /proc/net/dev | awk "/$1:/ { print \$10 }"
}

await() { # CONDITION: while the near end of the job lives
	until eval "$1"; do
		kill -0 "$near" || fail "never $1: $(cat "$scratch"/{near,far})"
		sleep 0.05
	done
}

await_traffic() { # INTERFACE
	await "((\$(sent_on $1) > $(sent_on "$1") + 20000000))"
}

told() { # PATTERN: count it in the near end's log
	grep -c "$1" "$scratch/near" || true
}

# The job checks its data, and runs until its far end is killed. The far host drops the rail's packets.
a_job_outlives_rail() { # RAIL PROVIDER
	local near far status=0 rail=eth$1 other=eth$((1 - $1))
	needs nft
	two_hosts_with_two_links
	export FI_LOG_LEVEL=warn
	on 1 weft-run weft-perf --listen 7000 >"$scratch/far" 2>&1 &
	far=$!
	on 0 weft-run weft-perf --connect "${far_hosts[1 - $1]}:7000" -p "$2" --verify -s 1M -t 50000 bandwidth >"$scratch/near" 2>&1 &
	near=$!
	await_traffic "$rail"
	on 1 nft "add table ip cut; add chain ip cut in { type filter hook input priority 0; };
		add rule ip cut in iifname $rail drop"
	await "((\$(told 'rail $1 .* is lost')))"
	await_traffic "$other"
	on 1 nft delete table ip cut
	await "((\$(told 'rail $1 .* has returned')))"
	await_traffic "$rail"
	(($(told ' rail [01] ') == 2)) || fail "$(<"$scratch/near")"
	lacks "$(cat "$scratch"/{near,far})" 'wrong|failed'
	kill_descendants "$far"
	wait "$near" || status=$?
	((status == 1)) || fail "status $status: $(<"$scratch/near")"
}
@test "a_job_outlives_rail 0 ofi_mrail" { FI_WEFT_TIMEOUT_MS=2000 call_title; }
# bats test_tags=slow
@test "a_job_outlives_rail 1 ofi_mrail" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_rail 0 udp;ofi_mrail" { call_title; }
# bats test_tags=slow
@test "a_job_outlives_rail 1 udp;ofi_mrail" { call_title; }
