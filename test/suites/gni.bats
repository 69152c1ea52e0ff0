#!/usr/bin/env bats
# gni, on the model of Aries, where a broken rule ends the process. test/conformance runs
# weft-check on it.
load common
load mpi
export ARIES_STRICT=1

setup_file() {
	[[ -e $prefix/lib/weft/libaries-model.so ]] || export SKIP_REASON="gni was not built on the model (--enable-gni=model)"
}

@test "it_is_offered_only_by_name_and_says_where_it_ran" {
	run -0 weft-info
	lacks "$output" gni
	run -0 weft-info -p gni
	has "$output" '^ +protocol: FI_PROTO_GNI'
	has "$output" 'gni has run only on a model of Aries, and never on an Aries'
	run -1 env FI_WEFT_LINKS=gni weft-info -p weft
}

@test "the_provider_knows_nothing_of_the_model" {
	run -1 grep -rE --include='*.[ch]' 'aries\.h|ARIES_[A-Z]|aries_' "$top/prov/gni"
	diff <(nm -Du "$prefix/lib/weft/providers/libgni-fi.so" | grep -i aries) /dev/null
}

@test "gemini_is_refused" {
	run -1 env ARIES_GEMINI=1 weft-info -p gni
	has "$output" 'gni: the NIC is no Aries'
}

ping() { # [VARIABLE=VALUE...]
	env "$@" weft-run weft-perf -p gni --verify -s 8,128K -t 1 latency
}
export -f ping

a_wrong_value_is_named() { # VARIABLE VALUE
	run ! ping "$1=$2"
	has "$output" "$1=\"$2\" is not valid"
}
@test "a_wrong_value_is_named FI_GNI_ERR_INJECT_COUNT --1" { call_title; }
@test "a_wrong_value_is_named FI_GNI_DESCRIPTORS 1" { call_title; }
@test "a_wrong_value_is_named PMI_GNI_PTAG 256:1" { call_title; }

@test "the_launchers_credentials_are_taken" {
	run -0 bash -c 'ping PMI_GNI_PTAG=12:13 PMI_GNI_COOKIE=4000000000:5'
}

@test "fi_pingpong_runs" {
	local options=(-p gni -e rdm -m tagged -c -I 5) port=$((20000 + RANDOM % 10000))
	needs fi_pingpong ss
	export LD_LIBRARY_PATH=$prefix/lib/weft
	timeout 60 fi_pingpong "${options[@]}" -B $port >"$scratch/server" 2>&1 &
	until [[ $(ss -Hltn "sport = $port") ]] || ! kill -0 $!; do sleep 0.05; done
	run -0 fi_pingpong "${options[@]}" -P $port 127.0.0.1
	wait $! || fail "the server failed: $(<"$scratch/server")"
	has "$output" '^1m +5 +=5'
	has_stats gni ' .*gni.sent.rendezvous.messages=10 '
}

# Under ob1 the receiver's NIC reads a long message, which its sender does not see.
went_by_the_nic() {
	! takes_ob1 gni || sent=0
	at_least $((sent + put + 1)) 'gni.sent.(tagged|untagged|write).bytes'
	at_least $((put + got)) gni.copied.bytes
	at_least 1 gni.smsg.messages
}

passes() { # MPI SEED RANKS SUITE-ARGUMENT...
	use_mpi "$1"
	export ARIES_SEED=$2 ARIES_NOISE=5
	run_suite gni "${@:3}"
	for_each_rank gni "$3" went_by_the_nic
}
@test "passes openmpi4 1 2 messages/every_pair_and_self_at_once transfers/fence accumulates/fetch_and_op" { call_title; }
# bats test_tags=slow
@test "passes openmpi4 1 2 messages/* communicators/*" { call_title; }
# bats test_tags=slow
@test "passes openmpi4 2 4 messages/every_pair_and_self_at_once communicators/*" { call_title; }
# bats test_tags=slow
@test "passes openmpi4 3 2 --except accumulates/compare_and_swap transfers/* accumulates/*" { call_title; }
# bats test_tags=slow
@test "passes openmpi5 1 2 messages/* communicators/*" { call_title; }
# bats test_tags=slow
@test "passes openmpi5 2 4 messages/every_pair_and_self_at_once communicators/*" { call_title; }
# bats test_tags=slow
@test "passes openmpi5 3 2 --except accumulates/compare_and_swap transfers/* accumulates/*" { call_title; }
# bats test_tags=slow
@test "passes mpich 1 2 messages/* communicators/*" { call_title; }
# bats test_tags=slow
@test "passes mpich 2 4 messages/every_pair_and_self_at_once communicators/*" { call_title; }
# bats test_tags=slow
@test "passes mpich 3 2 --except accumulates/compare_and_swap transfers/* accumulates/*" { call_title; }
