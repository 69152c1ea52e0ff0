# shellcheck shell=bash
# Every suite loads this first. test/harness/run gives it the WEFT_TEST_* variables.
bats_require_minimum_version 1.8.0
top=${WEFT_TEST_SOURCE:?run the suites with make check, or with ./dev test}
builddir=$WEFT_TEST_BUILD prefix=$WEFT_TEST_PREFIX
scratch=$BATS_FILE_TMPDIR # The cases of a file share it, so that they compile a program only once.
PATH=$prefix/bin:$PATH
export XDG_CONFIG_HOME=$scratch/config # weft-run keeps a key there.

# setup_file exports $SKIP_REASON to skip every case of its file.
setup() {
	[[ ! ${SKIP_REASON-} ]] || skip "$SKIP_REASON"
	set -uo pipefail
}

# A process that outlived its case would hold bats' descriptor 3, and bats would wait for it.
teardown() {
	disown -a # Or bash would report each one that is killed.
	kill_descendants $$
} 2>/dev/null

kill_descendants() { # PID
	local index file children tree=("$1")
	for ((index = 0; index < ${#tree[@]}; index++)); do
		for file in /proc/"${tree[index]}"/task/*/children; do
			children=()
			read -ra children <"$file" || true
			[[ ${tree[index]} == "$BASHPID" && $index != 0 ]] || tree+=("${children[@]}")
		done
	done
	for index in "${!tree[@]}"; do
		[[ $index == 0 || ${tree[index]} == "$BASHPID" ]] || kill -KILL "${tree[index]}" || true
	done
}

# After a timeout, bats would kill only the case's children, and "run" would wait for their children.
bats_kill_childprocesses_of() { # PID
	kill_descendants "$1"
}

# For a case whose title is a function and its arguments, parted by spaces.
call_title() {
	local words
	read -ra words <<<"$BATS_TEST_DESCRIPTION"
	"${words[@]}"
}

fail() {
	echo "$*"
	exit 1
}

# These two match an extended regular expression against each line.
has() { # TEXT PATTERN
	grep -qE -- "$2" <<<"$1" || fail "no match for /$2/ in: $1"
}

lacks() { # TEXT PATTERN
	! grep -qE -- "$2" <<<"$1" || fail "a match for /$2/ in: $1"
}

# Print " NAME=VALUE ..." for each endpoint in $output, of a command that had FI_WEFT_STATS=all. An
# idle endpoint gives an empty line. Fail if there is no endpoint. An empty argument matches any.
stats_of() { # [PROVIDER [PID]]
	grep -E "weft:${2:-[0-9]+}:${1:-[^:]+}:stats:" <<<"$output" | sed 's/.*:stats://'
}

has_stats() { # PROVIDER [PATTERN]
	stats_of "$1" | grep -E -- "${2-}" >/dev/null || fail "no statistics of '$1' match /${2-}/ in: $output"
}

# The sum of the statistics in $stats whose names match.
total() { # PATTERN
	awk -v RS='[ \n]' -F= -v name="^($1)\$" '$1 ~ name { n += $2 } END { printf "%.0f", n }' <<<"$stats"
}

at_least() { # NUMBER PATTERN
	(($(total "$2") >= $1)) || fail "rank ${rank-any} has less than $1 of $2: $stats"
}

needs() { # PROGRAM...
	local program
	for program; do
		command -v "$program" >/dev/null || skip "$program is not installed"
	done
}

# The system's own libfabric.so.1, and not only its headers.
needs_stock_libfabric() {
	[[ $(gcc -print-file-name=libfabric.so) == /* ]] || skip "stock libfabric is not installed"
}

# For a case that gcov's own symbols or files would fail.
skip_under_coverage() {
	[[ $WEFT_TEST_KIND != coverage ]] || skip "this build counts coverage"
}

open_scratch_to_other_users() {
	chmod 755 "$scratch" "${scratch%/*}" "$BATS_RUN_TMPDIR"
}
