#!/usr/bin/env bats
# weft-run, as a user meets it.
load common

@test "run_passes_arguments_and_status" {
	run -0 weft-run printf '[%s]' 'two words' '' '*' "\$(false)" --print
	[[ $output == "[two words][][*][\$(false)][--print]" ]] || fail "$output"
	run -42 weft-run sh -c 'exit 42'
	run -127 weft-run no-such-launcher
	has "$output" 'no-such-launcher: No such file'
	run -125 weft-run
	run -125 weft-run --nonsense true
	run -125 weft-run --print true
}

@test "run_keeps_the_users_settings" {
	needs fi_info
	run -0 env OMPI_MCA_btl=self,tcp FI_PROVIDER=tcp LD_PRELOAD=libm.so.6 weft-run weft-run env
	has "$output" '^OMPI_MCA_btl=self,tcp$'
	has "$output" '^OMPI_MCA_opal_common_ofi_provider_include=tcp$'
	has "$output" "^LD_PRELOAD=libm.so.6:$prefix/lib/weft/libfabric.so.1$"
	run -0 env FI_PROVIDER=tcp weft-run --provider SHM printenv OMPI_MCA_opal_common_ofi_provider_include
	has "$output" '^shm$'
	run -0 env MPICH_NO_LOCAL=0 MPIR_CVAR_CH4_NETMOD=ucx weft-run -p shm env
	has "$output" '^MPIR_CVAR_CH4_NETMOD=ucx$'
	lacks "$output" MPIR_CVAR_NOLOCAL
	run -0 env LD_PRELOAD=libfabric.so.1 weft-run fi_info --version
	has "$output" Weft
}

@test "run_prints_what_a_shell_can_read" {
	local odd="it's \$(touch $scratch/ran) \"odd\""
	needs fi_info
	OMPI_MCA_osc=$odd weft-run --print --provider tcp >"$scratch/environment"
	run -0 sh -c ". $scratch/environment; printenv OMPI_MCA_osc; fi_info"
	[[ $output == "$odd"* && ! -e $scratch/ran ]] || fail "$output"
	has "$(grep provider: <<<"$output" | uniq)" '^provider: tcp$'
	has "$output" 'version: 0\.'
}

@test "run_works_from_a_moved_prefix" {
	cp -a "$prefix" "$scratch/new place"
	unshare -m true 2>/dev/null || skip "this user may not make a mount namespace"
	# shellcheck disable=SC2016
	run -0 unshare -m sh -c 'mount -t tmpfs gone "$0" && exec "$1" cat /proc/self/maps' "$prefix" \
		"$scratch/new place/bin/weft-run"
	has "$output" 'new place/lib/weft/libfabric.so.1'
	has "$output" 'new place/lib/libweft.so.0'
}

@test "run_takes_a_sanitized_program" {
	gcc -fsanitize=address -x c -o "$scratch/sanitized" - <<<'int main(void) { return 7; }'
	run -7 weft-run "$scratch/sanitized"
	run -3 env ASAN_OPTIONS=detect_leaks=0 weft-run sh -c "$scratch/sanitized; [ \$? = 7 ] && printenv ASAN_OPTIONS && exit 3"
	has "$output" 'detect_leaks=0$'
}

@test "mpich_keeps_its_locality_unless_asked" {
	local options
	for options in '' '-p tcp' '-p shm weft-run -p weft'; do
		# shellcheck disable=SC2086
		run -1 weft-run $options printenv MPIR_CVAR_NOLOCAL
	done
	for options in --all-traffic '-p shm' '-p shm weft-run' '--all-traffic -p shm weft-run -p tcp' \
		'env MPIR_CVAR_NOLOCAL=0 weft-run --all-traffic' 'env MPIR_CVAR_NOLOCAL=1 weft-run'; do
		# shellcheck disable=SC2086
		run -0 weft-run $options printenv MPIR_CVAR_NOLOCAL
		has "$output" '^1$'
	done
}

@test "nothing_shows_the_key" {
	needs fi_info
	export FI_WEFT_AUTH_KEY=open-sesame FI_LOG_LEVEL=debug FI_WEFT_STATS=all
	run -0 sh -c 'weft-info -e; weft-info -e --json; weft-info -v; weft-info --doctor; weft-run fi_info -e
		weft-run --plugin fi_info -e; weft-run --print; weft-run weft-perf -p tcp -t 1 -s 8 latency'
	has "$output" '^FI_WEFT_AUTH_KEY=\(hidden\)$'
	has "$output" 'tcp.connections=1'
	! grep sesame <<<"$output" || fail "the key is shown"
	run -0 sh -c "$(weft-run --print); printenv OMPI_WEFT_FI_WEFT_AUTH_KEY"
	has "$output" '^open-sesame$'
}
