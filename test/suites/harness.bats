#!/usr/bin/env bats
# The harness itself: each way in which a test can go wrong must show in Automake's verdict.
load common

# Run a test, whose text is on standard input, as make check would. Its status must be this one.
judge() { # STATUS FILE-NAME [VARIABLE=VALUE...]
	local test=$BATS_TEST_TMPDIR/$2
	sed 's/^%test/@test/' >"$test"
	chmod +x "$test"
	mkdir -p "$scratch/test"
	local environment=(env -i PATH="${PATH//$BATS_LIBEXEC:/}" WEFT_TEST_BUILD="$scratch" "${@:3}")
	for name in WEFT_TEST_{SOURCE,KIND,PREFIX,BINDIR,LIBDIR}; do environment+=("$name=${!name}"); done
	# shellcheck disable=SC2016
	run -0 "${environment[@]}" sh "$top/build-aux/tap-driver.sh" --comments --ignore-exit --test-name t \
		--log-file "$test.log" --trs-file "$test.trs" -- sh -c '"$@"; echo $? >"$2.status"' sh "$top/test/harness/run" "$test"
	has "$(<"$test.status")" "^$1\$"
}

script() { # STATUS COMMANDS [VARIABLE=VALUE...]
	judge "$1" t.check "${@:3}" <<<"#!/bin/sh"$'\n'"$2"
}

@test "verdicts_of_each_format_are_joined" {
	script 1 'printf "1..2\nok 1 - a\nnot ok 2 # SKIP b\nPASS tcp c\nSKIP tcp d: no: room\nFAIL tcp e: wrong\n"
		echo "weft-check: 1 passed, 1 failed, 1 skipped"; exit 1'
	has "$(cut -d: -f1 <<<"$output" | grep -v '^#' | xargs)" '^PASS SKIP PASS SKIP FAIL$'
	has "$output" '^SKIP: t 4 - tcp d # SKIP no: room$'
}

@test "a_crash_is_an_error" {
	script 1 'printf "1..1\nok 1 - a\nlast words\n"; kill -SEGV $$'
	has "$output" '^ERROR: .*status 139'
	has "$output" 'last words'
}

@test "an_early_end_is_an_error" {
	script 1 'printf "1..2\nok 1 - a\n"'
	has "$output" '^ERROR: .*planned 2 cases, and reported 1'
}

@test "silence_is_an_error" {
	script 1 true
	has "$output" '^ERROR: .*ran no case'
}

@test "a_hang_is_an_error_and_its_processes_end" {
	script 1 "sleep 100 & echo \$! >$scratch/pid; sleep 100" WEFT_TEST_TIMEOUT=1
	has "$output" '^ERROR: .*timed out after 1 s'
	lacks "$(cat "/proc/$(<"$scratch/pid")/stat" 2>/dev/null)" '\(sleep\) S'
}

@test "a_bats_case_fails_alone" {
	judge 1 t.bats <<-END
		load $top/test/suites/common
		BATS_TEST_TIMEOUT=3
		%test "status" { sleep 100 & run -0 false; true; }
		%test "text" { has one two; true; }
		%test "pipe" { false | true; true; }
		%test "hang" { run sh -c 'sleep 100; true'; }
		%test "absent" { needs no-such-program; }
		%test "sound" { sleep 100 & }
	END
	has "$(grep -v '^#' <<<"$output" | cut -d: -f1 | xargs)" '^FAIL FAIL FAIL FAIL SKIP PASS$'
	has "$output" '^FAIL: t 4 - hang .*timeout'
}

@test "a_pattern_picks_cases_and_must_match" {
	local text=$'%test "a.b c" { true; }\n%test "axb" { false; }\n%test "a.bc" { false; }'
	judge 0 t.bats CASES=a.b <<<"$text"
	has "$output" '^PASS: t 1 - a.b c'
	judge 1 t.bats 'CASES=z*' <<<"$text"
	has "$output" '^ERROR: .*ran no case'
}

@test "each_test_has_a_network_and_ipc_of_its_own" {
	"$top/test/scripts/private-network" --check || skip "this user may not make a network namespace"
	# shellcheck disable=SC2016
	script 0 'echo 1..1; echo "ok 1 - $(readlink /proc/self/ns/net) $(readlink /proc/self/ns/ipc)"'
	has "$output" '^PASS: .* net:.* ipc:'
	[[ $output != *"$(readlink /proc/self/ns/net)"* && $output != *"$(readlink /proc/self/ns/ipc)"* ]]
}

# The case holds the lock as a test that runs would.
@test "a_test_that_runs_alone_waits_for_the_others" {
	"$top/test/scripts/private-network" --check || skip "this user may not make a network namespace"
	local other=(flock --shared "$scratch/test/running.lock" sh -c "touch $scratch/runs; sleep 1; rm $scratch/runs")
	mkdir -p "$scratch/test"
	"${other[@]}" &
	until [[ -e $scratch/runs ]]; do sleep 0.01; done
	script 0 $'# harness: alone\n'"echo 1..1; test -e $scratch/runs || echo ok 1 - alone"
}

@test "every_test_is_in_the_makefile" {
	local test
	cd "$top"
	for test in test/suites/*.bats test/*/*.check; do
		grep -qF "$test" test/harness/Makefile.include || fail "make check never runs $test"
	done
}
