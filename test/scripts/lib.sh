# shellcheck shell=bash
# For the test scripts. A case is a function, which fails at its first failing command.
# ONLY=PATTERN runs just the cases whose names match.
set -uo pipefail
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
prefix=$(realpath "${1:?"give the prefix that Weft is installed in"}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
PATH=$prefix/bin:$PATH:/usr/sbin:/sbin
unset FI_PROVIDER FI_LOG_LEVEL
# weft-run keeps a key there.
export top XDG_CONFIG_HOME=$scratch/config

skip() {
	echo "$*"
	exit 77
}

# For a case that gcov's own symbols or files would fail.
skip_under_coverage() {
	[[ $prefix != */build/coverage/* ]] || skip "this build counts coverage"
}

fail() {
	echo "$*"
	exit 1
}

has() { # TEXT PATTERN
	grep -qE -- "$2" <<<"$1" || fail "no match for /$2/ in: $1"
}

lacks() { # TEXT PATTERN
	! grep -qE -- "$2" <<<"$1" || fail "a match for /$2/ in: $1"
}

# Run a command that must end with this status. Its output, of both kinds, is left in $out.
expect() { # STATUS COMMAND...
	local status=0
	out=$(timeout -k 5 "${DEADLINE:-120}" "${@:2}" 2>&1) || status=$?
	((status == $1)) || fail "status $status, not $1, from ${*:2}: $out"
}

check() { # FUNCTION ARGUMENT...
	local name
	name="$(basename "$0")/$*"
	# shellcheck disable=SC2053
	[[ $name == ${ONLY:-*} ]] || return 0
	(
		set -e
		"$@"
	) >"$scratch/output" 2>&1
	case $? in
	0) echo "PASS $name" ;;
	77) echo "SKIP $name: $(tail -n 1 "$scratch/output")" ;;
	*) echo "FAIL $name" && tail -n 40 "$scratch/output" | sed 's/^/    /' ;;
	esac
}
