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
	has "$output" "^${seeds[1]} schedules .* 0 failed: [1-9][0-9]* .*, [1-9][0-9]* ended in an error"
}

# Ten seeds have each stack.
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
