#!/usr/bin/env bats
# The simulator, on fixed seeds. It runs fewer under the sanitizers.
load common
sim=$builddir/test/sim/weft-sim
seeds=(1 4000) shm_seeds=(1 2000)
[[ $WEFT_TEST_KIND != address ]] || seeds=(4001 400) shm_seeds=(2001 200)

@test "the_written_cases_pass" {
	run -0 "$sim" cases
}

@test "fixed_seeds_keep_the_promise" {
	run -0 "$sim" "${seeds[@]}"
	has "$output" "^${seeds[1]} schedules .* 0 failed: [1-9][0-9]* .*, [1-9][0-9]* ended in an error.* [1-9][0-9]* turns"
	has "$output" '^Connections resumed [1-9][0-9]+ times, moved [1-9][0-9]+ times and were parked [1-9]'
}

@test "fixed_seeds_keep_the_promise_on_shm_and_reach_all_its_states" {
	run -0 "$sim" shm "${shm_seeds[@]}"
	has "$output" "^${shm_seeds[1]} schedules .* 0 failed: [1-9]"
	has "$output" '^In [1-9][0-9]* schedules a ring was recalled'
	[[ $WEFT_TEST_KIND == address ]] || lacks "$output" '^In 0 schedules'
}

replays_alone() { # [shm]
	local seed
	for seed in {1..10}; do
		"$sim" -v "$@" "$seed" | sed '$d'
	done >"$scratch/alone"
	"$sim" -v "$@" 1 10 | sed '$d' >"$scratch/together"
	has "$(<"$scratch/alone")" 'entry #'
	# The log drops a line that repeats the one before it.
	diff <(grep -v ' logs: ' "$scratch/alone") <(grep -v ' logs: ' "$scratch/together")
}

# Seeds 1 to 10 cover every stack of providers.
@test "a_seed_replays_alone_as_it_ran_among_others" {
	replays_alone
	replays_alone shm
}

@test "one_endpoint_answers_many" {
	run -0 "$sim" peers 200
	has "$output" '^ +200( +[0-9]+){4}$'
}

catches() { # FILE SED-COMMAND COMPLAINT [cases]: plant a bug in a file of the engine, or in shm/FILE
	local file=$top/src/engine/$1 arguments=("${seeds[@]}")
	[[ $1 != shm/* ]] || file=$top/prov/$1 arguments=(shm "${shm_seeds[@]}")
	[[ ! ${4-} ]] || arguments=("$4")
	[[ $WEFT_TEST_KIND != address ]] || skip "the seeds are those of the plain build"
	sed "$2" "$file" >"$scratch/planted.c"
	run -1 cmp -s "$file" "$scratch/planted.c"
	make -s -C "$builddir" planted-sim PLANTED="$scratch/planted.c"
	run -1 "$scratch/planted" "${arguments[@]}"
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
	seeds=(1 16000) # About one schedule in 2,000 shows it.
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
	catches msg/rx.c 's/else if (directed)/else if (false)/' 'never ends'
}

# bats test_tags=slow
@test "it_catches an_operation_that_overtakes_a_long_write" {
	catches rma/framed.c 's/return piece == left/return true/' 'has failed for no reason'
}

@test "it_catches a_resume_that_counts_half_a_frame_as_received" {
	catches wire/resend.c 's/resend->received = resend_received(resend);//' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches a_resume_that_replays_what_the_peer_has" {
	catches wire/resend.c 's/confirm(resend, received_by_peer);/received_by_peer = resend->confirmed;/' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches a_send_that_completes_while_a_replay_needs_its_buffer" {
	catches wire/kept.c 's/if (copy_before(kept, &oldest->node, .*/lender->newest = NULL, oldest->lender = NULL;\nif (true) return;\n&/' 'wrong bytes'
}

# bats test_tags=slow
@test "it_catches a_copy_that_a_resume_forgets" {
	catches msg/rndv_recv.c 's/.lose_channel = lose_copies,/.lose_channel = true ? NULL : lose_copies,/' 'is held up|never ends' cases
}

@test "it_catches a_reader_that_does_not_wake_a_blocked_sender" {
	catches shm/rx.c 's/if (shm_load(&conn->peer_pair->wants_room))/if (false)/' 'sleeps though it has room'
}

# bats test_tags=slow
@test "it_catches a_sleep_without_a_last_look" {
	catches shm/sleep.c 's/if (has_work(shm))/if (false)/' 'sleeps on its input'
}

# bats test_tags=slow
@test "it_catches a_helper_that_does_not_wake_the_receiver" {
	catches shm/help.c 's/shm_wake(conn);//' 'sleeps on a copy'
}

# bats test_tags=slow
@test "it_catches a_recall_that_forgets_the_copies_under_way" {
	catches shm/rx.c 's/shm_copy_without_jobs(conn);//' 'is held up|never ends'
}

# bats test_tags=slow
@test "it_catches a_queue_that_is_read_ahead_of_the_ring" {
	catches shm/rx.c 's/!ret && !conn->rx/!ret/' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches a_ring_that_is_lent_again_before_its_return" {
	catches shm/lend.c 's/shm_load(&conn->peer_pair->rings_returned) == conn->rings_lent/true/' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches a_connection_that_is_freed_while_its_peer_reads" {
	catches shm/conn.c 's/!conn->peer_pair || shm_peer_has_left(conn)/true/' '^FAIL seed'
}

# bats test_tags=slow
@test "it_catches stopped_peers_that_keep_the_pool" {
	catches shm/queue.c 's/segment->held_fresh < BUDGET . 2/false/' 'takes too long' cases
}
