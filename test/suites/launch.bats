#!/usr/bin/env bats
# weft-run with each MPI's launcher.
load common
load mpi
cases=(messages/wildcards_hear_every_rank transfers/fence)

a_batch_script_can_use_the_printed_environment() { # MPI
	use_mpi "$1"
	run -0 sh -c "$(weft-run --all-traffic --print); ${mpirun[*]} -n 2 $suite ${cases[*]}"
	require_proof weft 2
}
@test "a_batch_script_can_use_the_printed_environment openmpi4" { call_title; }
@test "a_batch_script_can_use_the_printed_environment openmpi5" { call_title; }
@test "a_batch_script_can_use_the_printed_environment mpich" { call_title; }

# The statistics and the provider show that the FI_* settings came along.
ranks_on_other_hosts_load_weft() { # MPI
	use_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	rm -rf "$scratch/hosts"
	run_suite tcp 2 "${cases[@]}"
	require_proof tcp 2
	[[ -d $scratch/hosts/127.0.0.2 && -d $scratch/hosts/127.0.0.3 ]] || fail "the remote shell was not used"
}
@test "ranks_on_other_hosts_load_weft openmpi4" { call_title; }
@test "ranks_on_other_hosts_load_weft openmpi5" { call_title; }
@test "ranks_on_other_hosts_load_weft mpich" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_load_weft impi" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_load_weft mvapich" { call_title; }

# A remote shell or a batch system gives a rank the limits of its own host.
ranks_have_the_hard_limit_on_descriptors() { # MPI
	local limit=(prlimit --nofile=1024:4096)
	(($(ulimit -Hn) >= 4096)) || skip "the hard limit on descriptors is too low"
	use_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	sed -i 's/^exec /exec prlimit --nofile=512:2048 /' "$scratch/remote"
	run -0 "${limit[@]}" weft-run timeout 60 "${mpirun[@]}" -n 2 grep 'open files' /proc/self/limits
	has "$(grep -cE '^Max open files +2048 +2048 ' <<<"$output")" '^2$'
}
@test "ranks_have_the_hard_limit_on_descriptors openmpi4" { call_title; }
@test "ranks_have_the_hard_limit_on_descriptors openmpi5" { call_title; }
@test "ranks_have_the_hard_limit_on_descriptors mpich" { call_title; }

ranks_on_other_hosts_share_one_key() { # MPI
	use_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	run -0 weft-run timeout 60 "${mpirun[@]}" -n 2 printenv FI_WEFT_AUTH_KEY
	has "$(grep -cxF "$(<"$XDG_CONFIG_HOME/weft/key")" <<<"$output")" '^2$'
	run -0 weft-run --no-key "${mpirun[@]}" -n 2 printenv FI_WEFT_AUTH_KEY
	lacks "$output" '^[0-9a-f-]{32}|^weft-run:'
}
@test "ranks_on_other_hosts_share_one_key openmpi4" { call_title; }
@test "ranks_on_other_hosts_share_one_key openmpi5" { call_title; }
@test "ranks_on_other_hosts_share_one_key mpich" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_share_one_key impi" { call_title; }
# bats test_tags=slow
@test "ranks_on_other_hosts_share_one_key mvapich" { call_title; }

# Each rank has a home of its own, with no key.
ranks_that_each_run_weft_run_agree() { # MPI KEY-PATTERN NOTICES
	use_mpi "$1"
	# shellcheck disable=SC2016
	run -0 "${mpirun[@]}" -n 2 sh -c 'XDG_CONFIG_HOME=$0/$$ exec weft-run sh -c "echo key=\$FI_WEFT_AUTH_KEY"' "$scratch/homes"
	has "$(grep ^key= <<<"$output" | uniq -c)" "^ *2 key=$2\$"
	has "$(grep -c '^weft-run: this job has no key' <<<"$output")" "^$3\$"
	[[ ! -e $scratch/homes ]] || fail "a rank made a key"
}
@test "ranks_that_each_run_weft_run_agree openmpi4 [0-9a-f-]{33} 0" { call_title; }
@test "ranks_that_each_run_weft_run_agree openmpi5 1" { ranks_that_each_run_weft_run_agree openmpi5 '' 1; }
@test "ranks_that_each_run_weft_run_agree mpich 1" { ranks_that_each_run_weft_run_agree mpich '' 1; }

ranks_on_other_hosts_load_weft_from_a_path_with_spaces() { # MPI
	use_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	[[ -e "$scratch/new place" ]] || cp -a "$prefix" "$scratch/new place"
	prefix="$scratch/new place"
	PATH=$prefix/bin:$PATH run_suite tcp 2 "${cases[@]}"
	require_proof tcp 2
}
@test "ranks_on_other_hosts_load_weft_from_a_path_with_spaces openmpi5" { call_title; }

the_program_is_found_where_open_mpi_looks() { # MPI SEARCH-PATH-START
	use_mpi "$1"
	run -0 weft-run --all-traffic "${mpirun[@]}" --path "${2-}${suite%/*}" -n 2 "${suite##*/}" "${cases[@]}"
	require_proof weft 2
	cd "${suite%/*}"
	run -0 weft-run --all-traffic "${mpirun[@]}" -n 2 "${suite##*/}" "${cases[@]}"
	require_proof weft 2
}
@test "the_program_is_found_where_open_mpi_looks openmpi4 /nowhere:" { call_title; }
@test "the_program_is_found_where_open_mpi_looks openmpi5" { call_title; }

the_provider_can_be_chosen_late() { # MPI
	local option=(-x FI_PROVIDER='^weft, shm')
	use_mpi "$1"
	! is_like_mpich || option=(-genv FI_PROVIDER '^weft, shm')
	run -0 weft-run weft-run --provider shm "${mpirun[@]}" -n 2 "$suite" "${cases[@]}"
	require_proof shm 2
	run -0 weft-run --all-traffic "${mpirun[@]}" "${option[@]}" -n 2 "$suite" "${cases[@]}"
	require_proof tcp 2
	! is_like_mpich || return 0
	run -0 weft-run --all-traffic "${mpirun[@]}" --mca mtl_ofi_provider_exclude shm -n 2 "$suite" "${cases[@]}"
	require_proof weft 2
}
@test "the_provider_can_be_chosen_late openmpi4" { call_title; }
@test "the_provider_can_be_chosen_late openmpi5" { call_title; }
@test "the_provider_can_be_chosen_late mpich" { call_title; }
# bats test_tags=slow
@test "the_provider_can_be_chosen_late impi" { call_title; }

# With ofi among its btls, Open MPI opens a fabric and then prefers its own shared memory.
an_mpi_that_bypasses_weft_is_reported() { # MPI SETTING
	local provider=shm
	use_mpi "$1"
	[[ $1 != mvapich ]] || provider=weft # It refuses shm.
	run -0 env "$2" weft-run -p $provider "${mpirun[@]}" -n 2 "$suite" "${cases[0]}"
	has "$(grep -c "$warning" <<<"$output")" '^2$'
}
@test "an_mpi_that_bypasses_weft_is_reported openmpi4 OMPI_MCA_btl=self,vader" { call_title; }
@test "an_mpi_that_bypasses_weft_is_reported openmpi4 OMPI_MCA_btl=self,vader,ofi" { call_title; }
@test "an_mpi_that_bypasses_weft_is_reported openmpi5 OMPI_MCA_btl=self,sm" { call_title; }
@test "an_mpi_that_bypasses_weft_is_reported openmpi5 OMPI_MCA_btl=self,sm,ofi" { call_title; }
@test "an_mpi_that_bypasses_weft_is_reported mpich MPIR_CVAR_CH4_NETMOD=ucx" { call_title; }
@test "an_mpi_that_bypasses_weft_is_reported mpich MPICH_NO_LOCAL=0" { call_title; }
# bats test_tags=slow
@test "an_mpi_that_bypasses_weft_is_reported impi I_MPI_FABRICS=shm" { call_title; }
# bats test_tags=slow
@test "an_mpi_that_bypasses_weft_is_reported impi I_MPI_FABRICS=shm:ofi" { call_title; }
# bats test_tags=slow
@test "an_mpi_that_bypasses_weft_is_reported mvapich MVP_CH4_NETMOD=ucx" { call_title; }

@test "an_mpi_that_is_loaded_privately_is_reported" {
	local script='import ctypes, sys; mpi = ctypes.CDLL(sys.argv[1]); mpi.MPI_Init(None, None); mpi.MPI_Finalize()'
	needs python3
	use_mpi mpich
	for library in libmpi.so libmpi_abi.so; do
		run -0 env MPIR_CVAR_CH4_NETMOD=ucx weft-run "${mpirun[@]}" -n 1 python3 -c "$script" "$downloads/mpich/lib/$library"
		has "$(grep -c "$warning" <<<"$output")" '^1$'
	done
}

a_job_with_nothing_to_say_is_not_reported() { # MPI
	use_mpi "$1"
	"${mpicc[@]}" -include mpi.h -x c -o "$scratch/quiet" - <<<'int main(void) { MPI_Init(0, 0); return MPI_Finalize(); }'
	for ranks in 1 2; do
		run -0 weft-run "${mpirun[@]}" -n $ranks "$scratch/quiet"
		has_stats weft
		lacks "$output" "$warning"
	done
}
@test "a_job_with_nothing_to_say_is_not_reported openmpi4" { call_title; }
@test "a_job_with_nothing_to_say_is_not_reported openmpi5" { call_title; }
@test "a_job_with_nothing_to_say_is_not_reported mpich" { call_title; }
# bats test_tags=slow
@test "a_job_with_nothing_to_say_is_not_reported impi" { call_title; }
# bats test_tags=slow
@test "a_job_with_nothing_to_say_is_not_reported mvapich" { call_title; }

a_job_that_stays_on_its_host_is_not_reported() { # MPI
	use_mpi "$1"
	run -0 weft-run "${mpirun[@]}" -n 2 "$suite" "${cases[@]}"
	has_stats weft '^$'
	lacks "$output" "$warning|connections"
}
@test "a_job_that_stays_on_its_host_is_not_reported mpich" { call_title; }
# bats test_tags=slow
@test "a_job_that_stays_on_its_host_is_not_reported impi" { call_title; }
# bats test_tags=slow
@test "a_job_that_stays_on_its_host_is_not_reported mvapich" { call_title; }

all_traffic_that_is_taken_back_is_reported() { # MPI VARIABLE VALUE
	use_mpi "$1"
	run -0 weft-run --all-traffic "${mpirun[@]}" -genv "$2" "$3" -n 2 "$suite" "${cases[0]}"
	has "$(grep -c "$warning" <<<"$output")" '^2$'
}
@test "all_traffic_that_is_taken_back_is_reported mpich MPIR_CVAR_NOLOCAL 0" { call_title; }
# bats test_tags=slow
@test "all_traffic_that_is_taken_back_is_reported impi I_MPI_FABRICS shm:ofi" { call_title; }

# bats test_tags=slow
@test "the_option_overrides_intel_mpis_provider" {
	use_mpi impi
	I_MPI_OFI_PROVIDER=shm I_MPI_FABRICS=shm:ofi run_suite tcp 2 "${cases[@]}"
	require_proof tcp 2
}

# bats test_tags=slow
@test "a_libfabric_that_is_built_in_is_reported_and_takes_the_plugin" {
	use_mpi mvapich-ofi
	run -0 weft-run --all-traffic "${mpirun[@]}" -n 2 "$suite" "${cases[0]}"
	has "$(grep -c "$warning: .* has a libfabric built in, so try weft-run --plugin" <<<"$output")" '^2$'
	run -0 weft-run --all-traffic --plugin "${mpirun[@]}" -n 2 "$suite" 'messages/*' 'transfers/*' 'accumulates/*'
	lacks "$output" '^weft-run:'
	has "$(grep -c '^rank .* on none$' <<<"$output")" '^2$'
	stats=$(stats_of weft) at_least 10000000 shm.sent.write.bytes
}

openshmem_is_reported_once() { # MPI
	use_mpi "$1"
	cat >"$scratch/shmem.c" <<-'END'
		#include <shmem.h>
		static int cell;
		int main(void)
		{
			shmem_init();
			shmem_int_p(&cell, 7, !shmem_my_pe());
			shmem_barrier_all();
			shmem_finalize();
			return cell != 7;
		}
	END
	"${mpicc[@]}" "$scratch/shmem.c" -loshmem -o "$scratch/shmem" || skip "$1 has no OpenSHMEM"
	run -0 weft-run "$(dirname "$(command -v "${mpirun[0]}")")/oshrun" --oversubscribe -n 2 "$scratch/shmem"
	has "$(grep '^weft-run:' <<<"$output" | uniq -c)" "^ *1 weft-run: this job's OpenSHMEM transfers did not go through Weft"
	lacks "$output" "$warning|sent.write"
	# Linking to it is not using it.
	"${mpicc[@]}" -include mpi.h -x c -o "$scratch/linked" - -Wl,--no-as-needed -loshmem \
		<<<'int main(void) { MPI_Init(0, 0); return MPI_Finalize(); }'
	run -0 weft-run "${mpirun[@]}" -n 1 "$scratch/linked"
	lacks "$output" '^weft-run:'
}
@test "openshmem_is_reported_once openmpi4" { call_title; }
# bats test_tags=slow
@test "openshmem_is_reported_once openmpi5" { call_title; }

# The line is true, and its advice works.
a_launcher_that_drops_the_environment_is_reported_once() { # MPI OPTION...
	use_mpi "$1"
	use_remote_hosts 1 127.0.0.1 127.0.0.2 127.0.0.3
	run -0 weft-run timeout 60 "${mpirun[@]}" "${@:2}" -n 2 /usr/bin/env
	has "$(grep -c '^weft-run: mpiexec will not pass on the environment' <<<"$output")" '^1$'
	lacks "$output" ^LD_PRELOAD
	run -0 weft-run "${mpirun[@]}" "${@:2}" -n 2 /usr/bin/env FI_WEFT_STATS=all FI_TCP_IFACE=lo \
		"$prefix/bin/weft-run" --no-key -p tcp "$suite" "${cases[@]}"
	require_proof tcp 2
}
@test "a_launcher_that_drops_the_environment_is_reported_once mpich -genvnone" { call_title; }
# bats test_tags=slow
@test "a_launcher_that_drops_the_environment_is_reported_once mpich -envlist HOME" { call_title; }
# bats test_tags=slow
@test "a_launcher_that_drops_the_environment_is_reported_once mvapich -envnone" { call_title; }
# bats test_tags=slow
@test "a_launcher_that_drops_the_environment_is_reported_once impi -genvnone" { call_title; }
# bats test_tags=slow
@test "a_launcher_that_drops_the_environment_is_reported_once impi -genvlist HOME" { call_title; }
# bats test_tags=slow
@test "a_launcher_that_drops_the_environment_is_reported_once impi -genvexcl LD_PRELOAD" { call_title; }

# Only the pml is named, so the other settings must suit it.
open_mpi_takes_the_users_pml() { # MPI PML KIND-OF-MESSAGE
	use_mpi "$1"
	mpirun+=(--mca pml "$2")
	run_suite weft 2 "${cases[@]}"
	for_each_rank weft 2 at_least 1000 "shm.sent.$3.bytes"
}
@test "open_mpi_takes_the_users_pml openmpi4 cm tagged" { call_title; }
@test "open_mpi_takes_the_users_pml openmpi5 ob1 untagged" { call_title; }

# The MPI is loaded privately, as mpi4py loads it. The program then calls fi_getinfo as the mtl would.
@test "only_open_mpis_own_search_is_refused" {
	needs python3
	use_mpi openmpi4
	run -0 weft-run --all-traffic "${mpirun[@]}" -n 2 python3 -c "$(
		cat <<-'END'
			import ctypes
			mpi, ofi = ctypes.CDLL("libmpi.so.40"), ctypes.CDLL("libfabric.so.1")
			mpi.MPI_Init(None, None)
			mpi.MPI_Barrier(ctypes.byref(ctypes.c_int.in_dll(mpi, "ompi_mpi_comm_world")))
			hints, info = (ctypes.c_uint64 * 15)(0, 1 << 3), ctypes.c_void_p()  # caps is FI_TAGGED.
			assert ofi.fi_getinfo(0x10011, None, None, ctypes.c_uint64(0), hints, ctypes.byref(info)) == 0
			mpi.MPI_Finalize()
		END
	)"
	has "$output" shm.sent.untagged
	lacks "$output" shm.sent.tagged
}

open_mpi_4_sends() { # KIND-OF-MESSAGE MPIRUN-ARGUMENT...
	run -0 weft-run --all-traffic "${mpirun[@]}" "${@:2}"
	has "$output" "shm.sent.$1"
	[[ $1 == tagged ]] || lacks "$output" shm.sent.tagged
}

# Only the pml cm sends tagged messages. The MPI calls that cm gets wrong may be made by a library, or
# by another rank's program.
@test "open_mpi_4_takes_cm_only_where_that_is_safe" {
	local call source=$scratch/main.c
	use_mpi openmpi4
	cd "$scratch"
	echo 'int main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }' >"$source"
	"${mpicc[@]}" -include mpi.h "$source" -o simple
	open_mpi_4_sends tagged -n 2 ./simple
	for call in MPI_Type_create_subarray mpi_cancel_ dlopen; do
		echo "void $call(void); void unused(void) { $call(); }" >library.c
		gcc -shared -fPIC library.c -o libinner.so
		gcc -shared -Wl,--no-as-needed "$scratch/libinner.so" -o libouter.so
		"${mpicc[@]}" -include mpi.h "$source" -Wl,--no-as-needed,--allow-shlib-undefined "$scratch/libouter.so" -o indirect
		open_mpi_4_sends untagged -n 2 ./indirect
	done
	open_mpi_4_sends untagged -n 1 ./simple : -n 1 ./indirect
	# shellcheck disable=SC2016
	open_mpi_4_sends untagged -n 2 sh -c '[ $OMPI_COMM_WORLD_RANK = 0 ] && exec ./simple; exec ./indirect'
}

# Open MPI writes each line of its report in pieces, so each rank gets a file of its own.
open_mpi_can_monitor_the_job() { # MPI
	use_mpi "$1"
	mpirun+=(--mca pml_monitoring_enable 1 --mca pml_monitoring_enable_output 3
		--mca pml_monitoring_filename "$BATS_TEST_TMPDIR/report")
	run_suite weft 2 "${cases[0]}"
	has "$(<"$BATS_TEST_TMPDIR/report.0.prof")" '^E.0.1.[0-9]+ bytes'
	has "$(<"$BATS_TEST_TMPDIR/report.1.prof")" '^E.1.0.[0-9]+ bytes'
}
@test "open_mpi_can_monitor_the_job openmpi4" { call_title; }
@test "open_mpi_can_monitor_the_job openmpi5" { call_title; }

a_job_that_cannot_use_weft_fails() { # MPI
	local rank=()
	use_mpi "$1"
	# On a busy host, MPICH's launcher can end before it has passed on what an aborting rank wrote.
	# shellcheck disable=SC2016
	! is_like_mpich || rank=(sh -c 'exec "$@" >>"$0" 2>&1' "$BATS_TEST_TMPDIR/said")
	run ! timeout 60 weft-run --provider wfet "${mpirun[@]}" -n 2 "${rank[@]}" "$suite" "${cases[0]}"
	! is_like_mpich || output=$(<"$BATS_TEST_TMPDIR/said")
	has "$output" 'FI_PROVIDER="wfet" is not valid'
	lacks "$output" '^done'
}
@test "a_job_that_cannot_use_weft_fails openmpi4" { call_title; }
@test "a_job_that_cannot_use_weft_fails openmpi5" { call_title; }
@test "a_job_that_cannot_use_weft_fails mpich" { call_title; }
# bats test_tags=slow
@test "a_job_that_cannot_use_weft_fails impi" { call_title; }
# bats test_tags=slow
@test "a_job_that_cannot_use_weft_fails mvapich" { call_title; }
