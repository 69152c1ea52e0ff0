#!/usr/bin/env bats
# weft-check's runner, as a user meets it: choosing, deadlines, reports, and two hosts.
load common
load hosts
quick=match/oldest_matching_receive_wins

verdicts() { # TEXT: its verdicts without their reasons, on one line
	sed -nE 's/^((PASS|FAIL|SKIP) [^:]*).*/\1/p' <<<"$1" | paste -sd,
}

@test "refuses_what_would_test_nothing" {
	needs_stock_libfabric
	run -1 weft-check --require-weft
	has "$output" "is not Weft's"
	for options in '-p wfet' "$quick no/such" '-p shm -e msg' '-p shm connection/a_call_to_nobody_fails' \
		"-x $quick $quick" '-e stream' '-t 0' '-t soon' '-t nan' '--connect nowhere' \
		'--listen 7000 -p tcp' '--listen 7000 --connect 127.0.0.1:7000' "--junit $scratch/no/dir"; do
		# shellcheck disable=SC2086
		run -1 weft-run weft-check $options
		has "$output" '^weft-check: '
		lacks "$output" '^PASS|passed'
	done
	run -1 sh -c "weft-run weft-check $quick >/dev/full"
}

@test "finds_each_provider_and_type" {
	needs_stock_libfabric
	run -0 weft-run weft-check $quick
	has "$(verdicts "$output")" "^PASS weft $quick,PASS tcp $quick,PASS tcp/msg $quick,PASS shm $quick,PASS tcp;ofi_rxm $quick,PASS udp;ofi_rxd $quick$"
	run -0 weft-run weft-check -e msg $quick match/directed_receives_and_sources
	has "$(verdicts "$output")" "^PASS tcp/msg $quick$"
	run -0 weft-check --list -e msg -x '*reject*' 'connection/*' 'av/*'
	has "$output" '^connection/a_call_to_nobody_fails$'
	lacks "$output" 'reject|av/a_map_carries_messages'
	run -0 weft-check --list
	lacks "$(sort <<<"$output" | uniq -d)" .
}

@test "a_skip_names_what_stock_libfabric_lacks" {
	needs_stock_libfabric
	run -0 weft-check -p udp datagram/datagrams_arrive_whole
	has "$output" '^PASS udp/dgram '
	run -0 weft-check -p shm scalable/wrong_calls_leave_it_usable misuse/wrong_sends
	has "$output" '^SKIP shm scalable/.*does not claim FI_NAMED_RX_CTX$'
	has "$output" "^SKIP shm misuse/.*promise of Weft's"
}

# A shim makes each provider need a mode that no case allows for.
@test "a_lack_is_a_skip_but_on_weft_a_failure" {
	needs_stock_libfabric
	gcc -shared -fPIC -D_GNU_SOURCE -x c -o "$scratch/shim.so" - <<-'END'
		#include <dlfcn.h>
		#include <rdma/fabric.h>
		int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			       const struct fi_info *hints, struct fi_info **info)
		{
			__typeof__(fi_getinfo) *real = dlvsym(RTLD_NEXT, "fi_getinfo", "FABRIC_1.3");

			if (!(hints->domain_attr->mr_mode & FI_MR_LOCAL) ||
			    real(version, node, service, flags, hints, info))
				return -FI_ENODATA;
			(*info)->domain_attr->mr_mode |= FI_MR_LOCAL;
			return 0;
		}
	END
	run -0 env LD_PRELOAD="$scratch/shim.so" weft-check -p shm $quick
	has "$output" "^SKIP shm $quick: the provider needs FI_MR_LOCAL, "
	run -1 env LD_PRELOAD="$scratch/shim.so" weft-run weft-check -p shm $quick
	has "$output" "^FAIL shm $quick: the provider needs FI_MR_LOCAL, "
}

@test "a_hang_fails_its_case_alone" {
	run -1 weft-run weft-check -p shm -t 0.005 wait/a_million_wake_ups wait_object/cq_yield_wakes
	has "$output" '^FAIL shm wait/a_million_wake_ups: it hung: not over after 0.9 s; rank 0 got past \w+\.c:[0-9]+; rank 1 '
	has "$output" ' shm wait_object/cq_yield_wakes'
}

@test "a_crash_fails_its_case" {
	local ranks=()
	weft-run weft-check -p shm wait/a_million_wake_ups >"$scratch/out" &
	until ((${#ranks[@]} == 2)); do read -ra ranks <"/proc/$!/task/$!/children" || true; done
	kill -TERM "${ranks[1]}"
	! wait $! || fail "it passed"
	has "$(<"$scratch/out")" '^FAIL shm wait/a_million_wake_ups: rank 1: Terminated'
}

# Without shm, one case fails with quotes in its reason. The library's path has bytes that XML forbids.
@test "junit_says_what_the_lines_say" {
	local odd=$scratch/$'<a&b>"\t\001\377'
	needs python3
	cp -a "$prefix" "$odd"
	run -1 env FI_WEFT_LINKS=^shm LD_LIBRARY_PATH="$odd/lib/weft" weft-check --junit "$scratch/xml" \
		-p weft -p tcp $quick message/the_best_link_carries_it address/like_servers_on_two_hosts_differ
	python3 - "$scratch/xml" "$(grep -aE '^(PASS|FAIL|SKIP) ' <<<"$output")" <<-'END'
		import sys, xml.etree.ElementTree as tree
		suite = tree.parse(sys.argv[1]).getroot()
		words = {"failure": "FAIL", "skipped": "SKIP"}
		lines = [
		    f"{words[case[0].tag] if len(case) else 'PASS'} {case.get('classname')} {case.get('name')}"
		    + "".join(": " + child.get("message") for child in case)
		    for case in suite.iter("testcase")
		]
		assert lines == sys.argv[2].splitlines(), lines
		assert int(suite.get("tests")) == len(lines)
		for total, word in ("failures", "FAIL"), ("skipped", "SKIP"):
		    assert int(suite.get(total)) == sum(line.startswith(word) for line in lines) > 0
		assert '<a&b>"\t\\x01\\xff/' in suite.find("properties/property[@name='library']").get("value")
	END
}

# Start a listener on host 1, and then run the other side. Both must give the same status and verdicts.
between_hosts() { # STATUS ARGUMENT...
	local listener_status=0
	on 1 weft-run weft-check --listen 7000 >"$scratch/listener" 2>&1 &
	run -"$1" on 0 weft-run weft-check --connect 198.18.0.2:7000 "${@:2}"
	wait $! || listener_status=$?
	((listener_status == $1)) || fail "the listener's status is $listener_status: $(<"$scratch/listener")"
	[[ $(verdicts "$output") == "$(verdicts "$(<"$scratch/listener")")" ]] || fail "$output$(<"$scratch/listener")"
}

@test "two_hosts_run_the_cases" {
	unset FI_TCP_IFACE FI_UDP_IFACE
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	between_hosts 0 'match/*' 'connection/a_*' 'stats/*' av/one_process_inserts_for_all \
		message/the_best_link_carries_it fault/death_fails_what_waits_for_the_peer
	has "$output" '^PASS weft message/the_best_link_carries_it' # That case checks that tcp carried its bytes.
	has "$output" '^PASS tcp/msg connection/a_death_is_seen_once'
	has "$output" '^PASS tcp match/directed_receives_and_sources'
	has "$output" '^PASS tcp;ofi_rxm message/the_best_link_carries_it'
	has "$output" '^PASS udp;ofi_rxd fault/death_fails_what_waits_for_the_peer'
	has "$output" '^SKIP weft av/one_process_inserts_for_all: .*one host'
	lacks "$output" '^.... shm '
	between_hosts 0 -p weft 'scalable/*' message/the_best_link_carries_it -x 'scalable/a_context_closes*'
	between_hosts 0 'scalable/each_context_reaches_each_named_one*'
	between_hosts 1 -p tcp -t 0.005 wait/a_million_wake_ups wait_object/cq_yield_wakes
	has "$output" '^FAIL tcp wait/a_million_wake_ups: .*it hung'
	run ! on 0 weft-run weft-check --connect 198.18.0.2:7000 -p shm
	has "$output" 'no provider named shm that reaches other hosts'
}

@test "a_listener_knows_a_stranger" {
	new_host
	on 0 weft-run weft-check --listen 127.0.0.1:7000 >"$scratch/listener" 2>&1 &
	run ! on 0 weft-run weft-perf --connect 127.0.0.1:7000
	! wait $! || fail "it passed"
	has "$(<"$scratch/listener")" 'the other side is not weft-check'
}
