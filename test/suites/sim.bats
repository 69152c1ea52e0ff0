#!/usr/bin/env bats
# The simulator, on fixed seeds. It runs fewer under the sanitizers.
load common
sim=$builddir/test/sim/weft-sim
seeds=(1 4000)
[[ $WEFT_TEST_KIND != address ]] || seeds=(4001 400)

@test "the_written_cases_pass" {
	run -0 "$sim" cases
}

@test "fixed_seeds_keep_the_promise" {
	run -0 "$sim" "${seeds[@]}"
	has "$output" "^${seeds[1]} schedules .* 0 failed: [1-9][0-9]* .*, [1-9][0-9]* ended in an error.* [1-9][0-9]* turns"
}

# Seeds 1 to 10 cover every stack of providers.
@test "a_seed_replays_alone_as_it_ran_among_others" {
	local seed
	for seed in {1..10}; do
		"$sim" -v "$seed" | sed '$d'
	done >"$scratch/alone"
	"$sim" -v 1 10 | sed '$d' >"$scratch/together"
	has "$(<"$scratch/alone")" 'entry #'
	# The log drops a line that repeats the one before it.
	diff <(grep -v ' logs: ' "$scratch/alone") <(grep -v ' logs: ' "$scratch/together")
}

@test "one_endpoint_answers_many" {
	run -0 "$sim" peers 200
	has "$output" '^ +200( +[0-9]+){4}$'
}

catches() { # FILE SED-COMMAND COMPLAINT [cases]: plant a bug in a file of the engine
	[[ $WEFT_TEST_KIND != address ]] || skip "the seeds are those of the plain build"
	sed "$2" "$top/src/engine/$1" >"$scratch/planted.c"
	run -1 cmp -s "$top/src/engine/$1" "$scratch/planted.c"
	make -s -C "$builddir" planted-sim PLANTED="$scratch/planted.c"
	[[ ! ${4-} ]] || local seeds=("$4")
	run -1 "$scratch/planted" "${seeds[@]}"
	has "$output" "$3"
}

@test "it_catches a_write_that_goes_on_after_its_region_closes" {
	catches rma/target.c 's/wire->sink.owner == long_op/false/' 'was written after it closed'
}

# bats test_tags=slow
@test "it_catches a_directed_receive_that_takes_any_source" {
	catches msg/unexpected.c 's/source ? source->match_id : NULL/NULL/' 'does not match'
}

# bats test_tags=slow
@test "it_catches a_send_that_is_done_before_it_is_settled" {
	catches wire/operation.c 's/channel->settled != channel->taken/false/' 'never arrives'
}

# bats test_tags=slow
@test "it_catches a_void_inject_that_is_delivered" {
	catches msg/eager.c 's/if (!frame_unseal(/if (2 == frame_unseal(/' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches a_read_that_succeeds_behind_a_cancel" {
	catches msg/ticket.c 's/? TICKET_CONTESTED/? TICKET_REVOKED/' 'was reported cancelled' cases
}

# bats test_tags=slow
@test "it_catches a_cancelled_frame_that_keeps_its_seal" {
	catches wire/output.c 's/request->seal = 0/request->seal = 1/' 'wrong bytes'
}

# bats test_tags=slow
@test "it_catches a_lost_message_that_leaves_a_silent_gap" {
	catches conn/conn.c 's/if (gap)/if (false)/' 'was lost in silence'
}

# bats test_tags=slow
@test "it_catches a_directed_receive_that_outlives_its_peer" {
	catches msg/rx.c 's/i = 0; directed/i = 0; false/' 'never ends'
}

# bats test_tags=slow
@test "it_catches an_operation_that_overtakes_a_long_write" {
	catches rma/framed.c 's/return piece == left/return true/' 'has failed for no reason'
}
