#!/usr/bin/env bats
# Weft as a plugin of stock libfabric 1.17 and 2.6.
# Only $WEFT_TEST_ALL runs all of weft-check and of the MPI suite, and not a sample.
load common
load plugins
load mpi
file=$prefix/lib/libfabric/libweft-fi.so
run_options=(--plugin)

# Set $host to a stock library, and have programs load it.
use_host() { # VERSION
	local dir=$downloads/mpich/lib
	needs fi_info pkg-config
	[[ $1 == 2.6 ]] || dir=$(pkg-config --variable=libdir libfabric)
	host=$dir/libfabric.so.1
	[[ -e $host ]] || skip "there is no $host"
	export LD_LIBRARY_PATH=$dir
	output=$(fi_info --version)
	lacks "$output" Weft
	[[ $output == *"libfabric: $1."* ]] || skip "$host is not $1"
}

# bats test_tags=headers
@test "it_exports_one_symbol_and_needs_no_host" {
	skip_under_coverage
	has "$(nm -D --defined-only "$file" | cut -d' ' -f3- | xargs)" '^fi_prov_ini$'
	lacks "$(readelf -d "$file"; nm -D --undefined-only "$file")" 'NEEDED.*libfabric| fi_'
}

attributes() {
	sed -E '/^offer|^signal|^$/d' <<<"$output"
}

it_is_listed_alone_with_the_drop_ins_attributes() { # VERSION
	use_host "$1"
	FI_PROVIDER_PATH=${file%/*} run -0 fi_info
	has "$(grep 'provider:.*weft' <<<"$output" | sort -u)" '^provider: weft$'
	lacks "$output" 'weft;'
	export PRINTER=$drop_in
	client 0 "$drop_in" weft
	attributes >"$scratch/drop-in"
	has "$output" 'inject_size: [1-9]'
	FI_PROVIDER_PATH=${file%/*} client 0 "$host" WEFT
	has "$(grep ^offer <<<"$output" | xargs)" '^offer weft 0 weft offer weft 0 weft$'
	diff "$scratch/drop-in" <(attributes)
}
# bats test_tags=headers
@test "it_is_listed_alone_with_the_drop_ins_attributes 1.17" { call_title; }
# bats test_tags=headers
@test "it_is_listed_alone_with_the_drop_ins_attributes 2.6" { call_title; }

python_can_load_the_host() { # VERSION
	needs python3
	use_host "$1"
	unset LD_LIBRARY_PATH
	FI_PROVIDER_PATH=${file%/*} FI_PROVIDER=weft run -0 python3 - "$host" <<-'END'
		import ctypes, sys
		host, info = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
		assert host.fi_getinfo(0x10011, None, None, ctypes.c_uint64(0), None, ctypes.byref(info)) == 0
		host.fi_tostr.restype = ctypes.c_char_p
		print(host.fi_tostr(info, 0).decode())
	END
	has "$output" 'prov_name: weft$'
}
@test "python_can_load_the_host 1.17" { call_title; }
@test "python_can_load_the_host 2.6" { call_title; }

its_settings_and_log_are_the_hosts() { # VERSION
	use_host "$1"
	run -0 weft-run --plugin fi_info -e -g FI_WEFT
	has "$output" 'FI_WEFT_LINKS: '
	has "$output" 'FI_WEFT_TIMEOUT_MS: '
	FI_WEFT_TIMEOUT=5 run -0 weft-run --plugin fi_info
	has "$output" '^libfabric:.*did you mean FI_WEFT_TIMEOUT_MS'
	run -61 weft-run --plugin fi_info -t FI_EP_DGRAM
	lacks "$output" wanted
	FI_LOG_LEVEL=warn run -61 weft-run --plugin fi_info -t FI_EP_DGRAM
	has "$output" '^libfabric:.*:weft:.*wanted FI_EP_DGRAM'
}
@test "its_settings_and_log_are_the_hosts 1.17" { call_title; }
@test "its_settings_and_log_are_the_hosts 2.6" { call_title; }

@test "a_later_host_finds_room_for_its_fields" {
	program future
	run -0 "$scratch/future" "$file"
	has "$output" '^weft has room: 1$'
}

weft_check_passes() { # VERSION
	local cases=('misuse/*' 'stats/*' 'process/*' fault/operations_after_a_death_fail)
	[[ ! ${WEFT_TEST_ALL-} ]] || cases=()
	use_host "$1"
	unset FI_WEFT_STATS
	run -0 weft-run --plugin weft-check --require-weft -p weft "${cases[@]}"
	has "$output" "^library $host, "
	has "$output" '^PASS weft stats/'
	lacks "$output" "promise of Weft's"
	run -1 weft-run --plugin -p weft,shm weft-check --require-weft -p shm
	has "$output" "the provider shm of .* is not Weft's"
}
@test "weft_check_passes 1.17" { call_title; }
@test "weft_check_passes 2.6" { call_title; }

use_stock_mpi() { # MPI
	use_mpi "$1"
	library_dir=$(realpath "$downloads/$1/lib" 2>/dev/null) ||
		library_dir=$(realpath "$(pkg-config --variable=libdir libfabric)")
}

the_mpi_tests_pass() { # MPI
	local kind except=(--except accumulates/compare_and_swap)
	local cases=('messages/*' 'communicators/*' 'transfers/*' 'accumulates/*')
	[[ ${WEFT_TEST_ALL-} ]] || cases=('messages/every*' transfers/fence accumulates/fetch_and_op)
	use_stock_mpi "$1"
	[[ $1 == openmpi4 ]] || except=()
	run_suite weft 2 "${except[@]}" "${cases[@]}"
	require_proof weft 2
	[[ ${WEFT_TEST_ALL-} ]] || return 0
	run_suite weft 2 --multiple 'threads/*'
	require_proof weft 2
	for kind in dynamic allocate; do
		is_like_mpich || [[ $kind != allocate ]] || use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
		local windows_are_messages=''
		[[ $1 != impi || $kind != dynamic ]] || windows_are_messages=yes
		run_suite weft 2 --window $kind "${except[@]}" 'transfers/*' 'accumulates/*'
		require_proof weft 2
	done
}
@test "the_mpi_tests_pass openmpi4" { call_title; }
@test "the_mpi_tests_pass openmpi5" { call_title; }
@test "the_mpi_tests_pass mpich" { call_title; }
# bats test_tags=slow
@test "the_mpi_tests_pass impi" { call_title; }
# bats test_tags=slow
@test "the_mpi_tests_pass mvapich" { call_title; }

ranks_on_other_hosts_load_the_plugin() { # MPI
	use_stock_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	FI_WEFT_LINKS=tcp run_suite weft 2 --window allocate messages/wildcards_hear_every_rank transfers/fence
	for_each_rank weft 2 went_by tcp
}
@test "ranks_on_other_hosts_load_the_plugin openmpi4" { call_title; }
@test "ranks_on_other_hosts_load_the_plugin openmpi5" { call_title; }
@test "ranks_on_other_hosts_load_the_plugin mpich" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_load_the_plugin impi" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_load_the_plugin mvapich" { call_title; }

a_job_that_bypasses_the_plugin_is_reported() { # MPI SETTING...
	use_stock_mpi "$1"
	run -0 env "${@:2}" weft-run --plugin "${mpirun[@]}" -n 2 "$suite" messages/wildcards_hear_every_rank
	has "$(grep -c "$warning" <<<"$output")" '^2$'
}
@test "a_job_that_bypasses_the_plugin_is_reported openmpi4 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader" { call_title; }
@test "a_job_that_bypasses_the_plugin_is_reported openmpi5 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm,ofi" { call_title; }
@test "a_job_that_bypasses_the_plugin_is_reported mpich FI_PROVIDER=tcp" { call_title; }

@test "weft_run_keeps_the_users_path_and_drops_the_drop_in" {
	needs fi_info pkg-config
	run -0 env FI_PROVIDER_PATH="@${file%/*}2" LD_PRELOAD=libm.so.6 weft-run weft-run --plugin weft-run env
	has "$output" "^FI_PROVIDER_PATH=@${file%/*}:${file%/*}2$"
	has "$output" "^LD_PRELOAD=libm.so.6:$file$"
	has "$output" '^FI_PROVIDER=weft$'
	cp -a "$prefix" "$scratch/new place"
	run -0 "$scratch/new place/bin/weft-run" "$scratch/new place/bin/weft-run" --plugin \
		sh -c 'fi_info --version; fi_info'
	has "$output" '^provider: weft$'
	lacks "$output" Weft
}
