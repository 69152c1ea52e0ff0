# shellcheck shell=bash
# For the suites that run MPI jobs. openmpi4 is the system's. ./dev test installs openmpi5 and mpich,
# and with --all impi, mvapich and mvapich-ofi, which has libfabric built in.
downloads=$WEFT_TEST_DOWNLOADS
truncation=messages/truncation_is_an_error_and_no_more
warning='no message going through Weft'
export FI_WEFT_STATS=all
# A suite sets these to run its jobs in another way, and on another libfabric, than the drop-in.
run_options=() library_dir=
as_user=() open_checkout=()

# Set $mpi, and the commands $mpicc and $mpirun. Fail if that MPI is not installed.
find_mpi() { # NAME
	local home=$downloads/$1
	mpi=$1
	case $1 in
	openmpi4) mpicc=(mpicc.openmpi) mpirun=(mpirun.openmpi --oversubscribe) ;;
	openmpi5) mpicc=(env OMPI_CC=gcc "$home/bin/mpicc") mpirun=("$home/bin/mpirun" --oversubscribe) ;;
	mpich | mvapich*) mpicc=(env MPICH_CC=gcc "$home/bin/mpicc" "-Wl,-rpath,$home/lib") mpirun=("$home/bin/mpiexec") ;;
	impi) # It comes without headers, and has MPICH's ABI. The variables are those that activating it sets.
		[[ -e $downloads/mpich/include/mpi.h ]] || return
		mpicc=(gcc -I"$downloads/mpich/include" "-Wl,--no-as-needed,-rpath,$home/lib" "$home/lib/libmpi.so.12")
		mpirun=("$home/bin/mpiexec")
		export I_MPI_ROOT=$home FI_PROVIDER_PATH=$home/lib
		;;
	esac
	command -v "${mpirun[0]}" >/dev/null && command -v "${mpicc[0]}" >/dev/null
}

is_like_mpich() {
	[[ $mpi != openmpi* ]]
}

# Have root run its jobs as nobody, by the command $as_user. If the checkout lies in a directory that
# nobody may not enter, its first part, $open_checkout, shows the checkout alone there.
become_nobody() {
	local closed=$top
	setpriv --reuid 65534 true 2>/dev/null || return 0
	as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	open_scratch_to_other_users
	chown 65534 "$HOME"
	until "${as_user[@]}" test -x "$(dirname "$closed")"; do closed=$(dirname "$closed"); done
	# shellcheck disable=SC2016
	[[ $closed == "$top" ]] || open_checkout=(unshare -m sh -c 'exec 3<"$1" && mount -t tmpfs open "$0" && mkdir -p "$1" &&
		mount --no-canonicalize --rbind /proc/self/fd/3 "$1" && shift && exec "$@" 3<&-' "$closed" "$top")
	as_user=("${open_checkout[@]}" "${as_user[@]}")
	[[ $builddir/ == "$top"/* ]] || "${as_user[@]}" test -x "$builddir" || skip "the user nobody may not enter $builddir"
}

# As find_mpi, but skip the case. Also set $suite, which is test/mpi/suite built with that MPI.
use_mpi() { # NAME
	find_mpi "$1" || skip "$(cat "$downloads/$1.missing" 2>/dev/null || echo "$1 is not installed")"
	suite=$builddir/test/mpi-programs/suite/$1
	compile_for_mpi "$suite" "$top"/test/mpi/suite/*.c "$top/src/tools/pattern.c"
}

# Another test may be compiling or running the same program, so it is renamed into place.
compile_for_mpi() { # PROGRAM SOURCE...
	[[ -e $1 && -z $(find "$top/test/mpi" "$top/src/tools" -type f -newer "$1") ]] && return
	mkdir -p "${1%/*}"
	"${mpicc[@]}" -g -O1 -pthread -I"$top" "${@:2}" -o "$1.$$"
	mv "$1.$$" "$1"
}

# Have $mpirun start its ranks on these hosts, by a stand-in for ssh that gives a bare environment.
# It enters the namespaces of the process in $scratch/hosts/ADDRESS/pid. With no such file it takes
# only a new host name, without which Open MPI 5 cannot tell the hosts apart.
use_remote_hosts() { # RANKS-ON-EACH OWN-ADDRESS ADDRESS...
	local address list='' iface=eth0
	[[ $2 != 127.* ]] || iface=lo
	unshare -u true 2>/dev/null || skip "this user may not make a UTS namespace"
	cat >"$scratch/remote" <<-'END'
		#!/bin/sh
		while [ "${1#-}" != "$1" ]; do shift; done
		home=${0%/*}/hosts/$1 enter="unshare -u" rename="hostname host${1##*.};"
		shift
		mkdir -p "$home"
		[ ! -e "$home/pid" ] || enter="nsenter -i -n -u -t $(cat "$home/pid")" rename=
		exec $enter env -i PATH=/usr/bin:/bin HOME="$home" TMPDIR="$home" sh -c "$rename $*"
	END
	chmod +x "$scratch/remote"
	for address in "${@:3}"; do list+=${list:+,}$address:$1; done
	case $mpi in
	mpich | mvapich*) mpirun+=(-launcher rsh -launcher-exec "$scratch/remote" -localhost "$2" -hosts "$list") ;;
	impi) mpirun+=(-bootstrap rsh -bootstrap-exec "$scratch/remote" -iface "$iface" -ppn "$1" -hosts "${list//:$1/}") ;;
	*) mpirun+=(--mca plm_rsh_agent "$scratch/remote" --host "$list" --bind-to none --mca mpi_yield_when_idle 1 -x HOME) ;;
	esac
	[[ $mpi != openmpi4 || $2 != 127.* ]] || mpirun+=(--mca oob_tcp_if_include lo)
}

# Open MPI's ob1 overruns a receive buffer that is too short, on any transport.
takes_ob1() { # PROVIDER
	[[ ($mpi == openmpi4 && $1 != *rxm && $1 != verbs) || ($mpi == openmpi5 && $1 == shm) ]]
}

# Run the suite, with all traffic on Weft. The default provider is not named, so that the MPI has to come upon it.
run_suite() { # PROVIDER RANKS SUITE-ARGUMENT...
	local choice=(--provider "$1") except=()
	! takes_ob1 "$1" || except=(--except "$truncation")
	[[ $1 != weft ]] || choice=()
	run -0 weft-run --all-traffic "${run_options[@]}" "${choice[@]}" "${mpirun[@]}" -n "$2" "$suite" "${except[@]}" "${@:3}"
}

# Each rank in $output must have loaded that libfabric alone, and opened only this provider. The command is
# called for each, with $rank, its $stats, and the bytes that it $sent, $put and $got.
for_each_rank() { # PROVIDER RANKS COMMAND...
	local pid library proven=0
	lacks "$output" '^-----|^weft-run:'
	while read -r _ rank _ pid _ sent _ put _ got _ library; do
		[[ $library == "${library_dir:-$prefix/lib/weft}/libfabric.so."* ]] || fail "rank $rank ran on $library"
		stats=$(stats_of '' "$pid") || fail "rank $rank has no endpoint: $output"
		cmp -s <(stats_of '' "$pid") <(stats_of "$1" "$pid") || fail "rank $rank opened another provider than $1: $output"
		"${@:3}"
		proven=$((proven + 1))
	done < <(grep '^rank [0-9]* pid' <<<"$output")
	((proven == $2)) || fail "$proven ranks reported: $output"
}

# The rank's payloads went by this link. An MPI may have the receiver read a long message.
went_by() { # LINK
	at_least $((sent + put + 1)) "$1.(sent.(tagged|untagged|write)|received.read).bytes"
	if [[ ! ${windows_are_messages-} ]]; then
		at_least "$put" "$1.sent.write.bytes"
		at_least "$got" "$1.sent.read.bytes"
	fi
	(($(total '(shm|tcp|rxm|rxd|mrail).connections') == $(total "$1.connections"))) || fail "another link than $1: $stats"
}

# The ranks, which share one network namespace, moved everything through this provider.
require_proof() { # PROVIDER RANKS
	local link=${1/weft/shm}
	# Intel MPI uses no RMA on a provider of this name.
	[[ $mpi != impi || $1 != tcp ]] || local windows_are_messages=yes
	for_each_rank "$1" "$2" went_by "${link##*ofi_}"
}
