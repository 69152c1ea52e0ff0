#!/usr/bin/env bats
# weft-perf as a user meets it.
load common
load cluster

perf_measures_and_verifies() { # PROVIDER
	needs python3
	weft-run weft-perf -p "$1" --json --verify -t 2 -s 0,8,1K-4K,300k >"$scratch/json"
	python3 - "$scratch/json" "$1" "$prefix" <<-'END'
		import json, sys
		report = json.load(open(sys.argv[1]))
		assert report["provider"] == sys.argv[2] and report["library"].startswith(sys.argv[3])
		assert [row["bytes"] for row in report["results"]] == [0, 8, 1024, 2048, 4096, 307200] * 3
		assert all(row["value"] > 0 for row in report["results"] if row["bytes"])
	END
}
@test "perf_measures_and_verifies weft" { call_title; }
@test "perf_measures_and_verifies tcp" { call_title; }
# bats test_tags=slow
@test "perf_measures_and_verifies shm" { call_title; }

@test "perf_runs_on_stock_libfabric" {
	needs_stock_libfabric
	run -0 weft-perf -p shm -t 2 -s 8 latency
	lacks "$output" Weft
	has "$output" '^latency +8 +1 +[0-9.]+ us'
	run -1 weft-perf -p weft
	has "$output" 'put weft-run in front'
}

@test "perf_takes_sizes_for_each_work" {
	run -0 weft-run weft-perf -t 1 -s 64 latency:8,1K rate
	[[ $(awk '/^(latency|rate)/ { print $1, $2 }' <<<"$output" | xargs) == 'latency 8 latency 1024 rate 64' ]] || fail "$output"
}

@test "perf_refuses_bad_options" {
	for options in '-s 8x' '-s 8-4' '-s -1' '-s 999999G' '-w 0' '-t soon' '--cpus a' speed lat:8 latency: fetch-add:16 '--connect nowhere'; do
		# shellcheck disable=SC2086
		run -1 weft-run weft-perf $options
		has "$output" '^weft-perf: '
	done
	run -1 sh -c 'weft-run weft-perf -s 8 -t 1 latency >/dev/full'
}

is_in_state() { # PID STATES
	grep -qs "^State:.[$2]" "/proc/$1/status"
}

has_ended() { # PID
	! is_in_state "$1" RSDT
}

# Set $child, and tell whether it has opened its endpoint.
has_working_child() { # PID
	read -r child _ <"/proc/$1/task/$1/children" || true
	[[ $child ]] && grep -qsx weft-perf "/proc/$child/comm" && grep -qs weft-progress "/proc/$child"/task/*/comm
}

# A signal that can be caught would run some other library's handler, which may hang.
@test "perfs_child_ends_with_its_parent_whatever_it_is_doing" {
	local parent child
	weft-run weft-perf -s 8 -t 60000 latency &>/dev/null 3>&- &
	parent=$!
	await has_working_child "$parent"
	kill -STOP "$child"
	await is_in_state "$child" T
	kill -KILL "$parent"
	patience=10 await has_ended "$child" && return
	kill -KILL "$child"
	fail "the child has outlived its parent"
}
