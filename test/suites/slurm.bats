#!/usr/bin/env bats
# Jobs on a real Slurm of one node, as an ordinary user. ./dev test --all unpacks Slurm.
load common
load mpi
export HOME=$scratch/home SLURM_CONF=$scratch/slurm/slurm.conf
unset XDG_CONFIG_HOME
cases=(messages/wildcards_hear_every_rank transfers/fence)

setup_file() {
	local tries
	export SKIP_REASON='' slurm=''
	if [[ ! -e $downloads/slurm/sbin/slurmd-wlm ]]; then
		SKIP_REASON=$(cat "$downloads/slurm.missing" 2>/dev/null || echo "Slurm is not unpacked")
	elif ! setpriv --reuid 65534 true 2>/dev/null || ! unshare -imnpuf true 2>/dev/null || ! grep -qw overlay /proc/filesystems; then
		SKIP_REASON="Slurm's daemons need root, namespaces and overlayfs"
	fi
	[[ ! $SKIP_REASON ]] || return 0
	mkdir "$HOME" "$scratch/slurm"
	become_nobody
	"${open_checkout[@]}" "$top/test/scripts/private-slurm" "$downloads/slurm" "$scratch/slurm" "$HOME" \
		>"$scratch/daemons.log" 2>&1 3>&- &
	slurm=$!
	disown
	for ((tries = 0; tries < 600; tries++)); do
		[[ ! -e $scratch/slurm/ready ]] || return 0
		sleep 0.1
	done
	fail "Slurm did not start: $(<"$scratch/daemons.log")"
}

teardown_file() {
	[[ ! $slurm ]] || kill -KILL "$slurm"
}

as_nobody() { # COMMAND...
	local first
	read -r first _ <"/proc/$slurm/task/$slurm/children" || true
	timeout -k 5 120 nsenter -t "$first" -i -m -n -p -u --wdns="$HOME" -S 65534 -G 65534 env TMPDIR="$HOME" "$@"
}

# Set $srun to the command that starts this MPI's ranks.
use_srun() { # MPI
	use_mpi "$1"
	case $1 in
	openmpi*) srun=(srun --mpi=pmix) ;;
	impi) srun=(env I_MPI_PMI=pmix I_MPI_PMI_LIBRARY=libpmix.so.2 srun --mpi=pmix) ;;
	*) srun=(srun --mpi=pmi2) ;;
	esac
}

# Run a script from the standard input, and set $output to all that sbatch and the job said.
batch() { # COMMAND...
	cat >"$HOME/script"
	rm -f "$HOME/out"
	run -0 as_nobody "$@" --wait -n 2 -o "$HOME/out" script
	output+=$'\n'$(<"$HOME/out")
}

@test "jobs_are_an_ordinary_users" {
	run -0 as_nobody srun -n 2 sh -c 'id -u; env'
	has "$(grep -c '^65534$' <<<"$output")" '^2$'
	lacks "$output" LD_PRELOAD
}

weft_run_goes_on_either_side_of_srun() { # MPI
	use_srun "$1"
	run -0 as_nobody weft-run --all-traffic "${srun[@]}" -n 2 "$suite" "${cases[@]}"
	require_proof weft 2
	run -0 as_nobody "${srun[@]}" -n 2 weft-run --all-traffic -p tcp "$suite" "${cases[@]}"
	require_proof tcp 2
}
@test "weft_run_goes_on_either_side_of_srun openmpi4" { call_title; }
@test "weft_run_goes_on_either_side_of_srun openmpi5" { call_title; }
@test "weft_run_goes_on_either_side_of_srun mpich" { call_title; }
@test "weft_run_goes_on_either_side_of_srun mvapich" { call_title; }
@test "weft_run_goes_on_either_side_of_srun impi" { call_title; }

a_step_that_exports_nothing_runs_on_weft() { # MPI
	use_srun "$1"
	run -0 as_nobody weft-run --all-traffic -p tcp "${srun[@]}" --export=NONE -n 2 "$suite" "${cases[@]}"
	require_proof tcp 2
	run -0 as_nobody env SLURM_EXPORT_ENV=FI_PROVIDER=shm weft-run -p tcp sh -c '"$@"' script "${srun[@]}" -n 2 "$suite" "${cases[@]}"
	require_proof shm 2
}
@test "a_step_that_exports_nothing_runs_on_weft openmpi4" { call_title; }
@test "a_step_that_exports_nothing_runs_on_weft mpich" { call_title; }

@test "a_step_that_exports_nothing_takes_the_plugin" {
	use_srun mpich
	library_dir=$(realpath "$downloads/mpich/lib")
	run -0 as_nobody weft-run --all-traffic --plugin "${srun[@]}" --export=NONE -n 2 "$suite" "${cases[@]}"
	require_proof weft 2
}

@test "only_wefts_variables_are_added_and_as_text" {
	local odd=" it's \$(touch ran) \"odd\", = "
	run -0 as_nobody env PRIVATE=1 LD_PRELOAD=libm.so.6 FI_WEFT_AUTH_KEY="$odd" weft-run srun --export=NONE /usr/bin/env
	grep -qxF "FI_WEFT_AUTH_KEY=$odd" <<<"$output"
	has "$output" "^LD_PRELOAD=$prefix/lib/weft/libfabric.so.1$"
	lacks "$output" '^PRIVATE='
	[[ ! -e $HOME/ran ]]
	run ! as_nobody env FI_WEFT_AUTH_KEY=$'two\nlines' weft-run srun --export=NONE /usr/bin/env
	has "$output" '^weft-run: .*line break'
}

@test "the_users_own_preload_and_values_are_kept" {
	local both="^LD_PRELOAD=libm.so.6:$prefix/lib/weft/libfabric.so.1$"
	run -0 as_nobody env SAME=1 weft-run srun --export=ALL,LD_PRELOAD=libm.so.6,OMPI_MCA_pml=ob1,SAME=2 env
	has "$output" "$both"
	has "$output" '^OMPI_MCA_pml=ob1$'
	has "$output" '^SAME=1$' # As without weft-run.
	run -0 as_nobody weft-run env LD_PRELOAD=libm.so.6 srun env
	has "$output" "$both"
}

keys_of_tasks() { # COMMAND...
	run -0 as_nobody "$@" /usr/bin/printenv FI_WEFT_AUTH_KEY
	[[ ${#lines[@]} == 2 && ${lines[0]} == "${lines[1]}" ]] || fail "the tasks do not share a key: $output"
}

@test "tasks_share_the_job_key" {
	local own
	rm -rf "$HOME/.config"
	run -0 as_nobody srun -n 2 weft-run true
	has "$(grep -c '^weft-run: this job has no key' <<<"$output")" '^1$'
	keys_of_tasks weft-run srun -n 2 --export=NONE
	own=$(<"$HOME/.config/weft/key")
	has "$output" "^$own$"
	keys_of_tasks srun -n 2 weft-run
	has "$output" "^$own$"
	keys_of_tasks weft-run --key srun -n 2 --export=NONE "$prefix/bin/weft-run"
	lacks "$output" "$own"
	run -0 as_nobody weft-run --no-key srun -n 2 --export=NONE /usr/bin/env "$prefix/bin/weft-run" /usr/bin/env
	has "$(grep -c '^FI_WEFT_AUTH_KEY=$' <<<"$output")" '^2$'
}

@test "the_users_task_prolog_is_kept" {
	printf '#!/bin/sh\necho export MINE=1\n' >"$HOME/prolog"
	chmod +x "$HOME/prolog"
	run -0 as_nobody env SLURM_TASK_PROLOG="$HOME/prolog" weft-run srun printenv MINE WEFT_RUN
	lacks "$output" ^weft-run:
	run -0 as_nobody weft-run srun -n 2 --export=NONE --task-prolog="$HOME/prolog" /usr/bin/env
	has "$output" '^MINE=1$'
	lacks "$output" ^LD_PRELOAD
	has "$(grep -c '^weft-run: srun will not export the environment' <<<"$output")" '^1$'
}

@test "a_task_is_not_taken_for_its_prolog" {
	run -125 as_nobody weft-run srun weft-run
	has "$output" 'no command was given'
}

a_batch_script_runs_on_weft() { # MPI
	use_srun "$1"
	batch sbatch <<-END
		#!/bin/sh
		#SBATCH --export=NONE
		export FI_WEFT_STATS=all FI_TCP_IFACE=lo
		$prefix/bin/weft-run --all-traffic -p tcp ${srun[*]} $suite ${cases[*]}
	END
	require_proof tcp 2
	batch weft-run --all-traffic sbatch <<-END
		#!/bin/sh
		${mpirun[*]} -n 2 $suite ${cases[*]}
	END
	require_proof weft 2
}
@test "a_batch_script_runs_on_weft openmpi4" { call_title; }
@test "a_batch_script_runs_on_weft mpich" { call_title; }

@test "a_batch_job_that_exports_nothing_is_reported_once" {
	use_srun mpich
	batch weft-run --all-traffic -p tcp sbatch --export=NONE <<-END
		#!/bin/sh
		echo "the script preloads [\$LD_PRELOAD]"
		${srun[*]} $suite ${cases[*]}
	END
	has "$output" '^the script preloads \[\]$'
	has "$(grep -c '^weft-run: sbatch will not export the environment' <<<"$output")" '^1$'
	output=$(<"$HOME/out")
	require_proof tcp 2
	batch weft-run --all-traffic -p tcp sbatch --export=NONE <<-END
		#!/bin/sh
		$prefix/bin/weft-run ${mpirun[*]} -n 2 $suite ${cases[*]}
	END
	require_proof tcp 2
}
