#!/usr/bin/env bats
# weft-top's views, weft-run --report, and the probes. why.bats has the explanations.
load common
load mpi
load hosts
load cluster
load hangs

@test "wrong_arguments_and_no_job_are_status_2" {
	run -2 weft-top --rank two
	has "$output" '--rank takes a whole number .*"two"'
	run -2 weft-top 12
	has "$output" 'options only'
	run -2 weft-top --why --pid $$
	has "$output" "process $$ is in no job"
	run -0 weft-top --help
}

@test "a_job_across_hosts_shows_its_ranks_rates_and_peers" {
	local rank number='[0-9.]+[KMG]?'
	use_hangs mpich
	spread 2
	start_hangs moving 4
	run -0 ask
	has "${lines[0]}" '^hangs \(MPICH [0-9.]+, 4 ranks on 2 hosts\) is moving\.$'
	for rank in 0 1 2 3; do
		has "$output" "^ +$rank +[0-9]+ host$((rank / 2)) moving +[0-9.]+s( +$number){5} (shm|tcp)( +$number){4}$"
	done
	run -0 ask --why
	run -0 ask --rank 3
	has "$output" '^rank 2 +198\.18\.0\.2:[0-9]+ +shm +connected '
	has "$output" '^rank 0 +198\.18\.0\.1:[0-9]+ +tcp +connected '
	run -0 ask --json
	holds '.schema == 1 and (.jobs | length) == 1 and .jobs[0].verdict == "moving"'
	holds '.jobs[0].processes[1].links | map(select(.name == "tcp"))[0] |
		.sent_per_second > 0 and .sent_bytes_per_second / .sent_per_second > 900 and .sent_bytes <= 1000 * .sent'
	for rank in $(jq '.jobs[0].processes[].pid' <<<"$output"); do [[ -e $job/pid.$rank ]]; done
	lacks "$output" "fi_weft|$(cat "$XDG_CONFIG_HOME/weft/key")"
	for rank in $(jq -r '[.. | objects | keys[]] | unique[]' <<<"$output"); do
		grep -qF "\`$rank\`" "$top/docs/weft-top.md" || fail "the manual lacks the member $rank"
	done
	touch "$job/stop"
	wait "$launcher"
}

@test "without_a_key_other_hosts_are_not_asked" {
	use_hangs mpich
	spread 1
	options+=(--no-key)
	start_hangs moving 2
	run -0 ask
	has "$output" '^ +1 +[0-9]+ 198\.18\.0\.2:[0-9]+ unknown$'
	has "$output" '^Not seen: rank 1: only a holder of a job key'
}

# bats test_tags=slow
@test "an_encrypted_job_on_another_provider_is_asked_across_hosts" {
	use_hangs mpich
	spread 1
	options+=(--provider tcp)
	FI_WEFT_ENCRYPT=yes FI_TCP_IFACE=eth0 start_hangs circle 2
	await_stall
	has "$output" 'rank 1 waits for rank 0 to receive its send'
}

@test "an_ordinary_user_sees_each_of_its_jobs_and_root_none" {
	local first first_job
	export HOME=$scratch/home XDG_CONFIG_HOME=$scratch/home TMPDIR=$scratch/home
	mkdir -p "$HOME"
	use_hangs mpich
	become_nobody
	options=()
	start_hangs healthy 2
	first=$launcher first_job=$job
	start_hangs healthy 3
	run -0 "${as_user[@]}" weft-top --json --pid $$
	holds '[.jobs[] | [.size, (.processes | length)]] | sort == [[2, 2], [3, 3]]'
	run -0 "${as_user[@]}" weft-top --json --pid "$first"
	holds '[.jobs[].size] == [2]'
	run -2 "${as_user[@]}" weft-top --rank 1 --pid $$
	has "$output" 'several jobs have a rank 1'
	((!${#as_user[@]})) || run -2 weft-top --pid $$
	touch "$job/stop" "$first_job/stop"
	wait "$launcher" "$first"
}

# bats test_tags=slow
@test "a_million_messages_make_a_short_answer" {
	use_hangs openmpi5
	FI_WEFT_UNEXPECTED_MAX=1G start_hangs million 2
	await test -e "$job/sent"
	await_stall
	has "$output" 'differs only in its tag'
	has "$output" '^Not seen: all but the oldest entries'
	run -0 ask --rank 1
	has "$output" ' waiting .* 1\.0M '
	((${#lines[@]} < 40))
}

screen_has() { # PATTERN
	output=$(tmux -S "$job/tmux" capture-pane -p)
	grep -qE -- "$1" <<<"$output"
}

@test "in_a_terminal_it_fits_refreshes_and_opens_a_rank" {
	local before
	needs tmux
	use_hangs mpich
	start_hangs moving 2
	tmux -D -f /dev/null -S "$job/tmux" 3>&- &
	await tmux -N -S "$job/tmux" new-session -d -x 56 -y 12 "weft-top --pid $launcher --interval 0.25; echo ended \$?; stty -a; sleep 60" 2>/dev/null
	await screen_has '^ +1 .*moving .* shm ' || fail "$output"
	has "$output" '^RANK .* LINK +TX/s +TXB/s$'
	lacks "$output" 'RXB/s'
	before=$output
	has_changed() { screen_has . && [[ $output != "$before" ]]; }
	await has_changed
	tmux -S "$job/tmux" send-keys Down Enter
	await screen_has '^rank 0 .* connected' || fail "$output"
	has "$output" '^Rank 1 of hangs'
	tmux -S "$job/tmux" resize-window -x 120 -y 30 \; send-keys Left
	await screen_has 'RXB/s$' || fail "$output"
	tmux -S "$job/tmux" send-keys q
	await screen_has ' icanon ' || fail "$output"
	has "$output" '^ended 0'
}

@test "a_programs_name_stays_text" {
	local name=$'<b>\e[31m"x'
	use_hangs mpich
	cp "$hangs" "$scratch/$name"
	hangs=$scratch/$name
	options+=(--report "$scratch/name.html")
	start_hangs moving 2
	run -0 ask
	has "$output" '^<b>\?\[31m"x '
	run -0 ask --json
	holds '.jobs[0].program == "<b>?[31m\"x"'
	touch "$job/stop"
	wait "$launcher"
	has "$(<"$scratch/name.html")" '<h2>&#60;b&#62;\?\[31m&#34;x '
	lacks "$(<"$scratch/name.html")" $'<b>|\e'
}

report_of() { # OPTION...: of weft-run. Set $output to the page.
	job=$(mktemp -d "$scratch/job.XXXX")
	run -0 "${launch[@]}" weft-run --report "$job/page.html" "$@" "${mpirun[@]}" -n 4 "$hangs" traffic "$job"
	# Open MPI's launcher warns if its ssh starts before it can put that in a process group.
	lacks "$(sed '/ plm:[rs]sh: Warning: setpgid(/d' <<<"$output")" .
	output=$(<"$job/page.html")
	lacks "$output" '<script|src=|href=|url\(|fi_weft'
}

# The launcher's host has no rank, so all figures are those that the ranks send as they exit.
reports_across_hosts() { # MPI
	use_hangs "$1"
	spread 2
	report_of --all-traffic
	has "$output" '<h2>hangs \(.*, 4 ranks on 2 hosts\)'
	has "$output" '<title>3 to 0: 391 KiB</title>'
	has "$output" '<title>1 to 2: 195 KiB</title>'
	has "$output" '<title>0 to 3: 2\.9[0-9] KiB</title>'
	has "$output" '<td>2 KiB<td>4 KiB<td>203<td>'
	has "$output" '>shm<td>4<td>'
	has "$output" '>tcp<td>4<td>'
	has "$output" 'Nothing is plainly wrong'
}
@test "reports_across_hosts openmpi5" { call_title; }
# bats test_tags=slow
@test "reports_across_hosts mpich" { call_title; }
# bats test_tags=slow
@test "reports_across_hosts openmpi4" { call_title; }

@test "a_report_advises_against_local_peers_on_tcp" {
	use_hangs openmpi4
	report_of --provider tcp --key
	has "$output" '<li>Peers on the same host were reached through the network, by ranks 0-3'
}

@test "a_report_keeps_the_commands_status_and_signals" {
	local page=$scratch/status.html
	run -3 weft-run --report "$page" sh -c 'exit 3; -genv FI_WEFT_AUTH_KEY hush' FI_WEFT_AUTH_KEY=hush FI_WEFT_AUTH_KEY -hush
	has "$(<"$page")" 'ended with status 3'
	has "$(<"$page")" 'No process sent any figures'
	lacks "$(<"$page")" hush
	run -127 weft-run --report "$page" no-such-command
	weft-run --report "$page" sh -c "touch '$scratch/started'; exec sleep 60" &
	await test -e "$scratch/started"
	kill -USR1 $!
	status=0
	wait $! || status=$?
	((status == 128 + $(kill -l USR1)))
	has "$(<"$page")" 'was ended by signal'
	run -125 weft-run --report "$scratch/no/such/place" touch "$scratch/ran"
	[[ ! -e $scratch/ran ]]
	PMI_RANK=1 PMI_SIZE=2 run -125 weft-run --report "$page" true
	has "$output" 'in front of the launcher'
}

@test "a_report_changes_the_environment_only_by_its_address" {
	variables() { weft-run "$@" env | grep -vE '^(_|WEFT_RUN_ADDED|[A-Z_]*FI_WEFT_REPORT_TO)=' | sort; }
	diff <(variables --all-traffic) <(variables --all-traffic --report "$scratch/env.html")
}

@test "under_a_report_a_signal_comes_once" {
	local target
	needs setsid python3
	for target in '' -; do
		rm -f "$scratch/started"
		setsid weft-run --report "$scratch/once.html" python3 -c 'import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: print("signal", flush=True))
open(sys.argv[1], "w").close()
time.sleep(0.6)' "$scratch/started" >"$scratch/signals" &
		await test -e "$scratch/started"
		kill -USR1 -- "$target$!"
		wait $!
		[[ $(<"$scratch/signals") == signal ]] || fail "to $target$!: $(cat "$scratch/signals")"
	done
}

@test "a_report_keeps_two_runs_apart_whatever_their_key" {
	use_hangs mpich
	job=$(mktemp -d "$scratch/job.XXXX")
	# shellcheck disable=SC2016
	run -0 weft-run --report "$job/page.html" sh -c 'weft-run --key --all-traffic "$@" && "$@"' sh \
		"${mpirun[@]}" -n 2 sh -c '"$0" traffic "$1"; true' "$hangs" "$job"
	output=$(<"$job/page.html")
	(($(grep -c '<h2>hangs (MPICH [0-9.]*, 2 ranks)' <<<"$output") == 2)) || fail "$output"
	lacks "$output" 'No figures came'
}

# bats test_tags=slow
@test "under_a_report_an_exit_from_a_signal_handler_ends" {
	use_hangs mpich
	job=$(mktemp -d "$scratch/job.XXXX")
	for _ in 1 2 3 4; do
		run timeout 20 weft-run --report "$job/page.html" "$hangs" handler "$job"
		((status != 124)) || fail "it has hung"
	done
}

# bats test_tags=slow
@test "the_report_of_a_job_that_is_killed_says_why_it_hung" {
	use_hangs openmpi5
	options+=(--report "$scratch/hung.html")
	start_hangs circle 2
	sleep 7
	kill -TERM "$launcher"
	run ! wait "$launcher"
	await job_has_ended
	has "$(<"$scratch/hung.html")" 'Ranks 0-1 wait for each other in a circle'
	has "$(<"$scratch/hung.html")" '<title>0 to 1: 4 MiB</title>'
}

# gdb stops at the probes that a tracer would attach to, and needs no privilege. It shows the first
# hit of each, so there must be one thread: a progress thread may accept before the connect is noted.
@test "the_probes_fire_with_their_arguments" {
	local probe commands=()
	needs gdb readelf
	echo '#include <sys/sdt.h>' | gcc -E - &>/dev/null || skip "sys/sdt.h is not installed"
	gcc -D_GNU_SOURCE -o "$scratch/steps" -I"$top" "$top/test/bench/steps.c" "$top/test/bench/ends.c" "$top/src/tools/tool.c" -lfabric
	for probe in post match complete; do
		commands+=(-ex "tbreak -probe-stap weft:$probe" -ex continue -ex delete
			-ex "printf \"$probe %lu %lu\\n\", \$_probe_arg0, \$_probe_arg1")
	done
	FI_WEFT_PROGRESS_THREAD=no run -0 gdb -batch -nx -ex "set environment LD_LIBRARY_PATH $prefix/lib/weft" -ex 'break main' -ex run \
		-ex 'tbreak -probe-stap weft:connection' -ex continue -ex delete -ex "printf \"connection %s\\n\", \$_probe_arg2" \
		"${commands[@]}" --args "$scratch/steps" weft send 24 100
	lacks "$output" 'New Thread'
	has "$output" '^connection (connecting|about to connect)$'
	has "$output" '^post [0-9]+ 24$'
	has "$output" '^match [0-9]+ 24$'
	has "$output" '^complete [1-9][0-9]* [0-9]+$'
}
