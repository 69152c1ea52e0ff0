#!/usr/bin/env bats
# Awkward hosts, on each provider: odd networks, a useless /dev/shm, and jobs that are killed.
load common
load hosts
unset FI_TCP_IFACE FI_UDP_IFACE
export LD_LIBRARY_PATH=$prefix/lib/weft
networked=(-p weft -p tcp -p udp -p 'tcp;ofi_rxm' -p 'udp;ofi_rxd' -p ofi_mrail)
traffic=process/handled_signals_leave_endpoints_working # This case sends each size both ways, on any endpoint type.

passed() { # COUNT
	has "$output" "^weft-check: $1 passed, 0 failed, 0 skipped"
}

on_host() { # HOST ARGUMENT...
	run -0 nsenter -t "${hosts[$1]}" -i -n weft-check --require-weft "${@:2}"
}

between_hosts() { # ADDRESS ARGUMENT...
	on 1 weft-check --listen "$1:7000" >"$scratch/listener" 2>&1 &
	on_host 0 --connect "$1:7000" "${@:2}"
	wait $! || fail "$(<"$scratch/listener")"
}

@test "loopback_alone_is_enough" {
	new_host
	FI_OFI_MRAIL_ADDR=lo on_host 0 "${networked[@]}" -p shm $traffic
	passed 8
}

@test "bridges_and_dead_links_need_no_setting" {
	local number=0 name provider first
	new_host
	for name in br-1234 docker0 a-down veth77 eth9; do
		on 0 ip link add $name type veth peer name "$name.p"
		on 0 ip address add 198.18.$((++number)).1/24 dev $name
		[[ $name == a-down ]] || on 0 sh -c "ip link set $name.p addrgenmode none up; ip link set $name addrgenmode none up"
	done
	until [[ $(on 0 ip link | grep -c 'state UP') == 8 ]]; do sleep 0.02; done
	on 0 ip route add default dev eth9
	for provider in tcp udp 'tcp;ofi_rxm' 'udp;ofi_rxd'; do
		first=$(on 0 weft-info -p "$provider" | sed -n 's/.*domain: //p' | xargs)
		has "$first" '^eth9 '
		lacks "$first" a-down
		has "$(on 0 weft-info -p "$provider" | sed -n 's/.*domain: //p' | xargs)" "^$first\$"
	done
	FI_OFI_MRAIL_ADDR=eth9 on_host 0 "${networked[@]}" -p shm $traffic
	passed 8
}

# eth0 has a different index on each host, so the scope id in a peer's address would lead nowhere.
@test "link_local_addresses_are_enough" {
	join_two_hosts fe80::1/64 fe80::2/64
	FI_OFI_MRAIL_ADDR=eth0 between_hosts '[fe80::2%eth0]' "${networked[@]}" $traffic
	passed 7
	between_hosts '[fe80::2%eth0]' -p weft message/the_best_link_carries_it
	passed 1
}

@test "near_and_far_peers_need_no_setting" {
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	between_hosts 198.18.0.2 -p weft 'paths/*'
	passed 4
}

with_shm_mounted() { # OPTIONS COMMAND
	unshare -m true 2>/dev/null || skip "this user may not make a mount namespace"
	new_host
	run -0 nsenter -t "${hosts[0]}" -i -n unshare -m sh -ec "mount -t tmpfs -o $1 tmpfs /dev/shm; $2"
}

dev_shm_does_not_matter() { # small|full|read-only
	local mode=size=64m fill=:
	[[ $1 != read-only ]] || mode+=,ro
	[[ $1 != full ]] || fill='fallocate -l 64m /dev/shm/fill'
	with_shm_mounted $mode "$fill; weft-check --require-weft -p weft -p shm \
		message/the_best_link_carries_it $traffic"
	passed 4
}
@test "dev_shm_does_not_matter small" { call_title; }
@test "dev_shm_does_not_matter full" { call_title; }
@test "dev_shm_does_not_matter read-only" { call_title; }

@test "a_killed_job_leaves_nothing" {
	# shellcheck disable=SC2016
	with_shm_mounted size=64m 'export TMPDIR=/dev/shm; cd /dev/shm
		weft-check --require-weft -p weft -p shm "death/*successor*" av/a_shared_vector_ends_with_its_last_user
		echo "left:$(ls -A)$(ss -Hax)."'
	passed 6
	has "$output" '^left:\.$'
}

@test "a_file_size_limit_names_the_size_needed" {
	skip_under_coverage
	run -1 env FI_LOG_LEVEL=warn prlimit --fsize=1000 weft-perf -p shm -s 8 -t 1 latency
	has "$output" 'ulimit -f to allow [0-9]+ bytes'
}

@test "an_ordinary_user_lives_within_the_limit_on_descriptors" {
	setpriv --reuid 65534 true 2>/dev/null || skip "only root can be another user"
	(($(ulimit -Hn) >= 8192)) || skip "the hard limit on descriptors is too low"
	new_host
	open_scratch_to_other_users
	cp -a "$prefix" "$scratch/prefix"
	local check=(on 0 env LD_LIBRARY_PATH="$scratch/prefix/lib/weft" prlimit --nofile=1024:8192
		setpriv --reuid 65534 "$scratch/prefix/bin/weft-check" --require-weft)
	run -0 "${check[@]}" -p shm 'descriptors/*4096_local_peers'
	passed 1
	run -0 "${check[@]}" -p tcp 'descriptors/*4096_[pc]*' 'descriptors/*hard_limit'
	passed 7
	has "$output" 'cannot connect to peer .*: this process is at its hard limit on descriptors \(ulimit -n\)'
	has "$output" 'cannot connect to peer .*: it is at its hard limit on descriptors \(ulimit -n\)'
}

# Both ranks block, so only a timer can bring a resend about.
@test "a_sleeper_resends_what_is_lost" {
	command -v nft >/dev/null || skip "nftables is not installed"
	new_host
	on 0 nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; };
		add rule inet loss in meta l4proto udp numgen inc mod 7 0 counter drop' ||
		skip "this kernel lacks nftables, or its counters"
	on_host 0 -p 'udp;ofi_rxd' process/signals_stay_as_they_were
	passed 1
	has "$(on 0 nft list ruleset)" 'counter packets [1-9]'
}
