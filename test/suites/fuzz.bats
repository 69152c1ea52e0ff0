#!/usr/bin/env bats
# Replay each fuzzer's corpus.
load common

replays() { # FUZZER
	WEFT_FUZZER=$1 timeout 120 "$builddir/test/fuzz/replay" <"$top/test/fuzz/corpus/$1.hex" 2>"$scratch/said" ||
		fail "$(grep '^line ' "$scratch/said" | tail -n 1) of $1.hex: $(grep -v '^line ' "$scratch/said" | head -n 35)"
}
@test "replays addresses" { call_title; }
@test "replays calls" { call_title; }
@test "replays frames" { call_title; }
@test "replays greetings" { call_title; }
@test "replays handshakes" { call_title; }
@test "replays inquiries" { call_title; }
@test "replays layers" { call_title; }
@test "replays rings" { call_title; }
@test "replays rxd" { call_title; }
@test "replays settings" { call_title; }

@test "every_corpus_is_replayed" {
	diff <(basename -s .hex "$top"/test/fuzz/corpus/*.hex) <(sed -n 's/^@test "replays \(.*\)".*/\1/p' "$BATS_TEST_FILENAME")
}
