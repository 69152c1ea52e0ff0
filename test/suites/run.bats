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

@test "open_mpi_keeps_its_shared_memory_unless_asked" {
	local options exported=()
	for options in '' weft-run --plugin 'env FI_PROVIDER=^verbs weft-run'; do
		# shellcheck disable=SC2086
		run -0 weft-run $options env
		has "$output" '^OMPI_MCA_btl=.*vader'
		has "$output" '^OMPI_MCA_pml_ob1_use_all_rdma='
	done
	for options in --all-traffic '-p weft' '-p weft weft-run' 'weft-run -p tcp' 'weft-run --all-traffic weft-run' \
		'env OMPI_MCA_btl=self,ofi weft-run'; do
		# shellcheck disable=SC2086
		run -0 weft-run $options env
		has "$output" '^OMPI_MCA_btl=self,ofi$'
		lacks "$output" '^OMPI_MCA_(pml_ob1|btl_vader|smsc)'
	done
	has "$(OMPI_MCA_smsc=cma weft-run weft-run env)" '^OMPI_MCA_smsc=cma$'
	lacks "$(weft-run env OMPI_MCA_btl_sm_eager_limit=1000 weft-run env)" '^OMPI_MCA_btl_vader_eager'
	has "$(task_prolog -p weft)" '^export OMPI_MCA_btl=self,ofi$'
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

@test "intel_mpi_keeps_its_locality_unless_asked" {
	local options
	for options in '' '-p tcp' '-p shm weft-run -p weft'; do
		# shellcheck disable=SC2086
		run -1 weft-run $options printenv I_MPI_FABRICS WEFT_RUN_ALL_TRAFFIC
		lacks "$output" .
	done
	for options in --all-traffic '-p shm' '-p shm weft-run' '--all-traffic -p shm weft-run -p tcp' \
		'env I_MPI_FABRICS=shm:ofi weft-run --all-traffic' 'env I_MPI_FABRICS=ofi weft-run -p shm weft-run -p tcp'; do
		# shellcheck disable=SC2086
		run -0 weft-run $options printenv I_MPI_FABRICS
		has "$output" '^ofi$'
	done
	run -0 env I_MPI_FABRICS=shm weft-run -p shm printenv I_MPI_FABRICS
	has "$output" '^shm$'
}

@test "run_heeds_the_settings_of_intel_mpi_and_mvapich" {
	export I_MPI_OFI_PROVIDER=mlx
	run -0 weft-run printenv I_MPI_OFI_PROVIDER
	run -1 weft-run -p tcp printenv I_MPI_OFI_PROVIDER
	run -1 weft-run --plugin printenv I_MPI_OFI_PROVIDER
	run -0 env FI_PROVIDER_PATH="/intel:$prefix/lib/libfabric:/more" weft-run --plugin printenv FI_PROVIDER_PATH
	has "$output" "^$prefix/lib/libfabric:/intel:/more$"
	run -0 env MVP_CH4_NETMOD=ucx MVP_NOLOCAL=0 weft-run -p shm env
	lacks "$output" ^MPIR_CVAR
}

# The library stands in for an MPI that describes itself by the program's argument.
@test "intel_mpi_is_given_addresses_with_the_providers_keys" {
	needs_stock_libfabric
	cd "$scratch"
	gcc -shared -fPIC -include string.h -o libmpi.so.12 -x c - <<<'char *name;
		int PMPI_Get_library_version(char *text, int *len) { memset(text, 0, 8192); strcpy(text, name); return 0; }'
	gcc -o modes -x c - -x none "$scratch/libmpi.so.12" -lfabric <<-'END'
		#include <rdma/fabric.h>
		#include <stdio.h>
		#include <stdlib.h>
		extern char *name;
		int main(int argc, char **argv)
		{
			struct fi_info *hints = fi_allocinfo(), *info;

			name = argv[1];
			hints->caps = FI_RMA;
			hints->domain_attr->mr_mode = FI_MR_PROV_KEY | (argc > 2 ? 0 : FI_MR_VIRT_ADDR);
			return fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &info) ||
			       puts(fi_tostr(&info->domain_attr->mr_mode, FI_TYPE_MR_MODE)) < 0;
		}
	END
	has "$(weft-run ./modes 'Intel(R) MPI Library 2021.17 for Linux* OS')" '^FI_MR_VIRT_ADDR, FI_MR_PROV_KEY$'
	has "$(weft-run ./modes 'Intel(R) MPI Library 2021.17 for Linux* OS' offsets)" '^FI_MR_PROV_KEY$'
	has "$(weft-run ./modes 'MPICH Version: 5.0.2')" '^FI_MR_PROV_KEY$'
}

# Do with the environment what "srun --export=NONE" does, and run the task prolog that it names.
task_prolog() { # WEFT-RUN-ARGUMENT...
	local variables
	mapfile -d '' variables < <(weft-run "$@" env -0 | grep -z ^SLURM_)
	# shellcheck disable=SC2016
	env -i "${variables[@]}" SLURM_SCRIPT_CONTEXT=prolog_task "${exported[@]}" /bin/sh -c 'exec "$SLURM_TASK_PROLOG"'
}

@test "the_task_prolog_makes_the_environment_again" {
	local odd="it's \$(false) \"odd\"" exported=()
	FI_WEFT_AUTH_KEY=$odd LD_PRELOAD=libm.so.6 run -0 task_prolog --all-traffic -p tcp
	lacks "$(grep -vE '^export [A-Za-z0-9_]*=|^unset SLURM_' <<<"$output")" .
	has "$output" "^export LD_PRELOAD=$prefix/lib/weft/libfabric.so.1$"
	has "$output" '^export FI_PROVIDER=tcp$'
	has "$output" '^export I_MPI_FABRICS=ofi$'
	grep -qxF "export FI_WEFT_AUTH_KEY=$odd" <<<"$output"
	exported=(LD_PRELOAD=libm.so.6 FI_PROVIDER=mine)
	run -0 task_prolog --plugin
	has "$output" "^export LD_PRELOAD=libm.so.6:$prefix/lib/libfabric/libweft-fi.so$"
	lacks "$output" '^export (FI_PROVIDER|I_MPI_FABRICS)='
	FI_LOG_LOCATION=$'log\nexport PATH=/odd' run -125 task_prolog
	has "$output" '^print weft-run: FI_LOG_LOCATION: .*line break$'
	lacks "$output" /odd
	exported=(WEFT_RUN=1 LD_PRELOAD=libm.so.6)
	run -0 task_prolog
	has "$output" "^export LD_PRELOAD=libm.so.6:$prefix/lib/weft/libfabric.so.1$"
}

@test "slurms_variables_lack_the_users_key_and_old_settings" {
	local exported=() key
	unset FI_WEFT_AUTH_KEY
	export XDG_CONFIG_HOME=$scratch/slurm-config
	key=$(weft-run printenv FI_WEFT_AUTH_KEY)
	lacks "$(weft-run weft-run env | grep ^SLURM_)" "$key"
	run -0 task_prolog
	has "$output" "^export FI_WEFT_AUTH_KEY=$key$"
	lacks "$output" "^export SLURM_.*$key"
	run -0 task_prolog env FI_WEFT_AUTH_KEY=another weft-run
	has "$output" '^export FI_WEFT_AUTH_KEY=another$'
	run -0 task_prolog -p tcp env -u FI_PROVIDER weft-run
	lacks "$output" FI_PROVIDER=tcp
}

# The launcher is true(1) under another name.
launcher_is_reported() { # TIMES [VARIABLE=VALUE]... LAUNCHER ARGUMENT...
	run -0 weft-run env PATH="$scratch/launchers" "${@:2}"
	[[ $(grep -c '^weft-run: .* will not .* the environment' <<<"$output") == "$1" ]] || fail "${*:2}: $output"
}

@test "a_launcher_that_would_drop_the_environment_is_reported" {
	local name
	mkdir "$scratch/launchers"
	cd "$scratch/launchers"
	for name in sbatch srun mpiexec.hydra; do cp /bin/true $name; done
	printf '#!/bin/sh\n./app\n#SBATCH --export=NONE\n' >plain
	printf '#!/bin/sh\r\n\n# Not with weft-run.\n#SBATCH -n 2  --export NONE # --export=ALL\n./app\n' >bare
	printf '#!/bin/sh\n#SBATCH --export=NONE\nweft-run ./app\n' >mended
	mkfifo pipe
	launcher_is_reported 0 sbatch -o pipe plain --export=NONE
	launcher_is_reported 1 sbatch --export=NONE plain
	launcher_is_reported 1 sbatch --export A,SMALL=all --wrap ./app
	launcher_is_reported 0 sbatch --export=NONE --wrap 'weft-run ./app'
	launcher_is_reported 1 SBATCH_EXPORT=none sbatch plain
	launcher_is_reported 0 SBATCH_EXPORT=NONE sbatch --export=all,A=1 bare
	launcher_is_reported 1 sbatch bare
	launcher_is_reported 0 sbatch mended
	launcher_is_reported 1 sbatch <bare
	launcher_is_reported 1 sbatch -o weft-runs/out bare
	launcher_is_reported 1 sbatch --export=ALL,LD_PRELOAD=libm.so.6 plain
	launcher_is_reported 1 sbatch --export-file variables plain
	has "$output" 'so the job will not run on Weft'
	launcher_is_reported 0 sbatch --export-file=variables --export=ALL plain
	launcher_is_reported 0 srun --export=NONE ./app
	launcher_is_reported 0 srun --task-prolog=mine ./app
	launcher_is_reported 1 srun --export=NONE --task-prolog mine ./app
	launcher_is_reported 1 SLURM_EXPORT_ENV=NONE SLURM_TASK_PROLOG=mine srun ./app
	launcher_is_reported 0 mpiexec.hydra -genv A B -genvexcl A ./app envnone
	launcher_is_reported 1 mpiexec.hydra --genvlist=A ./app
	launcher_is_reported 0 mpiexec.hydra -genvlist A,LD_PRELOAD ./app
	launcher_is_reported 1 HYDRA_ENV=none mpiexec.hydra ./app
	run -0 env LD_PRELOAD="$prefix/lib/weft/libfabric.so.1" ./sbatch bare
	lacks "$output" .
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

@test "the_limit_on_descriptors_is_the_hard_one" {
	(($(ulimit -Hn) >= 4096)) || skip "the hard limit on descriptors is too low"
	run -0 prlimit --nofile=1024:4096 weft-run sh -c 'ulimit -Sn'
	has "$output" '^4096$'
	run -0 prlimit --nofile=1024:4096 weft-run prlimit --nofile=512: sh -c 'ulimit -Sn'
	has "$output" '^512$'
	run -0 prlimit --nofile=1024:4096 env PMI_RANK=0 LD_PRELOAD="$prefix/lib/weft/libfabric.so.1" sh -c 'ulimit -Sn'
	has "$output" '^1024$'
}
