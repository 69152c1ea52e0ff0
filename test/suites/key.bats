#!/usr/bin/env bats
# The key that weft-run gives a job, and the file that keeps the user's own.
load common
unset FI_WEFT_AUTH_KEY XDG_CONFIG_HOME
show=(printenv FI_WEFT_AUTH_KEY)
random='^[0-9a-f]{32}$'

new_home() {
	HOME=$(mktemp -d -p "$scratch")
	file=$HOME/.config/weft/key
}

write_key_file() { # PRINTF-FORMAT
	mkdir -p "${file%/*}"
	# shellcheck disable=SC2059
	(umask 077 && printf "$1" >"$file")
}

key_is() { # KEY COMMAND...
	run -0 "${@:2}" "${show[@]}"
	[[ $output == "$1" ]] || fail "${*:2} gives '$output', not '$1'"
}

@test "every_command_gets_the_users_key" {
	new_home
	umask 0
	run -0 weft-run "${show[@]}"
	has "$output" "$random"
	key_is "$(<"$file")" weft-run timeout 60
	key_is "$(<"$file")" weft-run --plugin
	key_is "$(<"$file")" env XDG_CONFIG_HOME=relative weft-run
	has "$(stat -c %a "$HOME/.config" "${file%/*}" "${file%/*}"/* | xargs)" '^700 700 600$'
	run -0 env XDG_CONFIG_HOME="$HOME/else/where" weft-run sh -c umask
	has "$output" '^0+$'
	key_is "$(<"$HOME/else/where/weft/key")" env XDG_CONFIG_HOME="$HOME/else/where" weft-run
	lacks "$(<"$file")" "$output"
}

@test "options_and_the_setting_come_first" {
	new_home
	key_is mine env FI_WEFT_AUTH_KEY=mine weft-run
	key_is '' weft-run --key weft-run --no-key weft-run
	run -0 env FI_WEFT_AUTH_KEY=mine weft-run --key "${show[@]}"
	has "$output" "$random"
	lacks "$(weft-run --key "${show[@]}")" "$output"
	[[ ! -e $HOME/.config ]] || fail "a key was stored that nothing asked for"
}

@test "first_uses_at_once_agree" {
	for _ in {1..5}; do
		new_home
		output=$(for _ in {1..16}; do weft-run "${show[@]}" & done 2>&1 && wait)
		has "$(uniq -c <<<"$output")" "^ *16 $(<"$file")\$"
		has "$(ls -A "${file%/*}")" '^key$'
	done
}

@test "the_printed_environment_has_the_key_and_does_not_show_it" {
	new_home
	run -0 weft-run --print
	lacks "$output" "$(<"$file")"
	run -0 sh -c "$output; printenv FI_WEFT_AUTH_KEY OMPI_WEFT_FI_WEFT_AUTH_KEY"
	has "$(uniq -c <<<"$output")" "^ *2 $(<"$file")\$"
}

@test "an_edited_file_gives_the_same_key" {
	local text
	new_home
	for text in 'open sesame' 'open sesame\n' 'open sesame\r\n' '\n\r\n \topen sesame \n\n' '\xef\xbb\xbfopen sesame\r'; do
		write_key_file "$text"
		key_is 'open sesame' weft-run
	done
	mv "$file" "$HOME/linked"
	ln -s "$HOME/linked" "$file"
	key_is 'open sesame' weft-run
}

is_refused() { # REASON
	run -125 weft-run "${show[@]}"
	has "$output" "^weft-run: $file: the key file $1"
	lacks "$output" sesame
	key_is '' weft-run --no-key
}

@test "a_bad_file_is_refused_and_kept" {
	new_home
	write_key_file '' && is_refused 'is empty'
	write_key_file ' \r\n\n' && is_refused 'is empty'
	write_key_file 'open\nsesame\n' && is_refused 'has more than one line'
	write_key_file '\xff\xfes\0e\0' && is_refused 'is not ASCII or UTF-8'
	write_key_file '%4097d' && is_refused 'is longer than 4096'
	write_key_file sesame
	chmod 640 "$file" && is_refused 'is open to other users: chmod'
	chmod 602 "$file" && is_refused 'is open to other users: chmod'
	has "$(<"$file")" '^sesame$'
	rm "$file"
	mkfifo "$file" && is_refused 'is not a regular file'
}

@test "another_users_home_is_left_alone" {
	new_home
	chown 65534 "$HOME" 2>/dev/null || skip "only root can give a file away"
	run -0 weft-run "${show[@]}"
	has "$output" "$random"
	lacks "$(ls -A "$HOME")" .
	write_key_file sesame
	chown 65534 "$file"
	is_refused 'belongs to another user'
}

@test "a_key_that_cannot_be_stored_is_fresh" {
	new_home
	touch "$HOME/.config"
	run -0 weft-run timeout 60 "${show[@]}"
	has "$output" "$random"
	lacks "$(weft-run "${show[@]}")" "$output"
}

a_rank_makes_no_key() { # RANK-VARIABLE OTHER-SETTING...
	local first=(env "$1=0" "${@:2}") second=(env "$1=1" "${@:2}")
	new_home
	run -0 "${first[@]}" weft-run weft-run "${show[@]}"
	has "$(grep -c . <<<"$output") $output" '^1 weft-run: this job has no key'
	key_is '' "${second[@]}" weft-run
	run -125 "${second[@]}" weft-run --key true
	has "$output" 'in front of the launcher'
	[[ ! -e $HOME/.config ]] || fail "a rank stored a key"
	write_key_file sesame
	key_is sesame "${first[@]}" weft-run
}
@test "a_rank_makes_no_key SLURM_PROCID SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2" { call_title; }
@test "a_rank_makes_no_key FLUX_TASK_RANK FLUX_JOB_SIZE=2" { call_title; }
@test "a_rank_makes_no_key PMIX_RANK" { call_title; }

@test "a_batch_script_or_a_lone_task_is_no_rank" {
	new_home
	run -0 env SLURM_PROCID=0 SLURM_NTASKS=4 weft-run "${show[@]}"
	has "$output" "$random"
	run -0 env SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 weft-run --key "${show[@]}"
	has "$output" "$random"
}

@test "ranks_on_several_hosts_prefer_the_jobs_secret" {
	new_home
	write_key_file sesame
	export OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_orte_precondition_transports=secret
	key_is secret env OMPI_COMM_WORLD_LOCAL_SIZE=1 weft-run
	key_is sesame env OMPI_COMM_WORLD_LOCAL_SIZE=2 weft-run
	key_is secret env OMPI_COMM_WORLD_LOCAL_SIZE=2 weft-run --key
}
