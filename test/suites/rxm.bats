#!/usr/bin/env bats
# ofi_rxm, over tcp and over the strict provider of test/layers.
# $WEFT_TEST_ALL runs all of weft-check on both, in place of samples.
load common
export FI_PROVIDER_PATH=$scratch LD_LIBRARY_PATH=$prefix/lib/weft
read -ra cflags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags weft)
sample=(message/every_size_unexpected 'stats/*' 'fault/death*' wait_object/cq_fd_wakes)
tcp_sample=("${sample[@]}" 'match/*' 'rma/*' 'departed/*')
if [[ ${WEFT_TEST_ALL-} ]]; then
	sample=(-x '*/a_million_wake_ups' -x '*/message_above_4_gib' -x 'cost/*' -x 'crowd/*') tcp_sample=('*')
fi

build() { # FILE ARGUMENT...
	[[ -e $scratch/$1 ]] ||
		(cd "$top/test/layers" && gcc -D_GNU_SOURCE -g -Wall -Wextra -Wno-unused-parameter -Werror \
			"${cflags[@]}" -I"$top" "${@:2}" -o "$scratch/$1" -lfabric)
}

use_strict() { # SEED LACKS
	needs_stock_libfabric
	build libstrict-fi.so -shared -fPIC strict.c strict_queues.c strict_transfers.c
	export STRICT_SEED=$1 STRICT_LACKS=$2
}

strict_rejects() { # RULE COMPLAINT
	use_strict 1 ''
	build rules rules.c
	run -0 "$scratch/rules" "$1"
	has "$output" "^strict: .*$2"
}
@test "strict_rejects descriptor no open region's" { strict_rejects descriptor 'no open region'"'"'s'; }
@test "strict_rejects range outside its region" { strict_rejects range 'outside its region'; }
@test "strict_rejects access lacks the access bit" { strict_rejects access 'lacks the access bit'; }
@test "strict_rejects context has no context" { strict_rejects context 'has no context'; }
@test "strict_rejects scribble context was changed" { strict_rejects scribble 'context was changed'; }
@test "strict_rejects length longer than max_msg_size" { strict_rejects length 'longer than max_msg_size'; }
@test "strict_rejects inject longer than inject_size" { strict_rejects inject 'longer than inject_size'; }
@test "strict_rejects early before FI_CONNECTED" { strict_rejects early 'before FI_CONNECTED'; }
@test "strict_rejects receive no receive posted" { strict_rejects receive 'no receive posted'; }
@test "strict_rejects busy while an operation uses it" { strict_rejects busy 'while an operation uses it'; }
@test "strict_rejects leak leaked" { call_title; }

@test "strict_lets_good_use_pass" {
	use_strict 1 ''
	build rules rules.c
	run -0 "$scratch/rules" none
	lacks "$output" .
}

# A lower provider is tcp, or strict with a list of what it lacks, as in strict-srx-rma.
shows() { # LOWER CASE [yes|no]
	use_strict 1 "$1"
	build rxm rxm.c ../../src/tools/pattern.c
	# The cases order the steps of their endpoints, and strict takes no lock for all of them.
	FI_WEFT_PROGRESS_THREAD=no run -0 "$scratch/rxm" "${1%%-*};ofi_rxm" "${@:2}"
	lacks "$output" '^strict:'
}
@test "shows tcp connections_are_lazy" { call_title; }
@test "shows tcp crossing_connects_leave_one" { call_title; }
@test "shows tcp closing_a_region_stops_a_copy" { call_title; }
@test "shows tcp buffers_grow_with_use" { call_title; }
@test "shows tcp an_endpoint_starts_small" { call_title; }
@test "shows tcp strangers_are_refused" { call_title; }
@test "shows tcp long_data_is_copied yes" { call_title; }
@test "shows strict-purging a_stale_event_spares_the_next_connection" { call_title; }
@test "shows strict connections_are_lazy" { call_title; }
@test "shows strict crossing_connects_leave_one" { call_title; }
@test "shows strict closing_a_region_stops_a_copy" { call_title; }
@test "shows strict buffers_grow_with_use" { call_title; }
@test "shows strict an_endpoint_starts_small" { call_title; }
@test "shows strict strangers_are_refused" { call_title; }
@test "shows strict long_data_is_copied yes" { call_title; }
@test "shows strict-srx connections_are_lazy" { call_title; }
@test "shows strict-srx crossing_connects_leave_one" { call_title; }
@test "shows strict-srx closing_a_region_stops_a_copy" { call_title; }
@test "shows strict-srx buffers_grow_with_use" { call_title; }
@test "shows strict-srx an_endpoint_starts_small" { call_title; }
@test "shows strict-srx strangers_are_refused" { call_title; }
@test "shows strict-srx long_data_is_copied yes" { call_title; }
@test "shows strict-rma long_data_is_copied no" { call_title; }
@test "shows strict-exposing long_data_is_copied no" { call_title; }
@test "shows strict-borrowing long_data_is_copied no" { call_title; }
@test "shows strict-lingering closing_drops_no_inject" { call_title; }
@test "shows strict-lingering-processor closing_drops_no_goodbye" { call_title; }
@test "shows tcp receives_are_shared yes" { call_title; }
@test "shows strict receives_are_shared yes" { call_title; }
@test "shows strict-srx receives_are_shared no" { call_title; }

# strict opens and closes endpoints of Weft's tcp within rxm's calls, and so within the thread's turns.
@test "a_lower_provider_may_use_weft_in_the_background" {
	use_strict 1 strict
	build rxm rxm.c ../../src/tools/pattern.c
	for _ in {1..5}; do timeout 20 "$scratch/rxm" 'strict;ofi_rxm' connections_are_lazy; done
}

passes_weft_check() { # LOWER SEED
	local provider="${1%%-*};ofi_rxm"
	use_strict "$2" "$1"
	sample+=(-x 'stats/a_setting_*') # The tcp inside strict prints its own statistics too.
	sample+=(-x '*_one_epoll_level*') # Another library's provider brings its own epoll set.
	[[ $1 != tcp ]] || sample=("${tcp_sample[@]}")
	run -0 weft-check --require-weft -p "$provider" "${sample[@]}"
	lacks "$output" '^strict:'
	(($(grep -c "^PASS $provider " <<<"$output") >= 9)) || fail "too few cases passed: $output"
}
@test "passes_weft_check tcp 0" { call_title; }
@test "passes_weft_check strict 1" { call_title; }
@test "passes_weft_check strict-srx-wait 2" { call_title; }
@test "passes_weft_check strict-rma 3" { call_title; }
