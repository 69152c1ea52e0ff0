# shellcheck shell=bash disable=SC2034
# For the tests that run weft-check on the staged drop-in. $kind is the kind of build: plain,
# coverage, address (AddressSanitizer and UBSan) or thread (ThreadSanitizer).
set -euo pipefail
kind=${WEFT_TEST_KIND:?run this with make check, or with ./dev test}
export LD_LIBRARY_PATH=$WEFT_TEST_LIBDIR/weft FI_OFI_MRAIL_ADDR=127.0.0.1,127.0.0.2

# These cases take long, so only weft on a plain build has them without $WEFT_TEST_ALL.
slow=(-x '*/a_million_wake_ups' -x '*/message_above_4_gib' -x 'flow/*100000*' -x 'flow/*flood*'
	-x 'crowd/*' -x 'silence/*' -x 'stopped/*_inject*' -x 'stranger/*crowd*' -x 'start/both*'
	-x 'cap/it_grows*' -x 'cap/two*' -x 'cap/draining*' -x 'cap/*_stops_*' -x 'cap/*nobody'
	-x 'cap/*computes' -x 'scalable/floods*' -x 'goodbye/*late*' -x 'goodbye/from*')
# And these run only with it.
slowest=(-x 'cost/*' -x 'crowd/*1024*' -x 'silence/an_idle*' -x 'scalable/*_mid_write' -x 'scalable/*_mid_read')

skip_all() {
	echo "1..0 # SKIP $*"
	exit
}

# The arguments after "--" pick the cases, unless $CASES does.
weft_check() { # OPTION... -- SELECTION...
	local options=()
	[[ $kind != coverage ]] || options=(-x 'confined/*_tiny_file_size_*') # gcov writes files.
	while [[ $1 != -- ]]; do
		options+=("$1")
		shift
	done
	[[ ! ${CASES-} ]] || set -- -- "$CASES"
	"$WEFT_TEST_BINDIR/weft-check" --require-weft "${options[@]}" "${@:2}"
}

# Run a sample of the cases, or with $WEFT_TEST_ALL every one.
sample() { # PROVIDER TYPE SELECTION...
	if [[ ${WEFT_TEST_ALL-} ]]; then
		weft_check -p "$1" -e "$2" --
	else
		weft_check -p "$1" -e "$2" -- "${slowest[@]}" "${@:3}"
	fi
}

# The layers share the engine with tcp, so their sample is of what a link can get wrong.
sample_layer() { # PROVIDER
	if [[ $kind == address ]]; then
		sample "$1" rdm "${slow[@]}" 'fault/*' message/every_size_unexpected 'completion/*' 'rails/*' \
			'rma/*_plain' 'interrupted/*' 'wait_object/cq_fd_*' 'stats/*' 'goodbye/directed*' \
			'cap/a_wanted*' 'busy/a_slow_caller*'
	else
		sample "$1" rdm "${slow[@]}"
	fi
}

# On the model of Aries, a broken rule ends the process, and 5 posts in 1000 are refused or fail.
sample_gni() { # SEED PATTERN...
	[[ -e $WEFT_TEST_LIBDIR/weft/libaries-model.so ]] || skip_all "gni was not built on the model (--enable-gni=model)"
	ARIES_STRICT=1 ARIES_NOISE=5 ARIES_SEED=$1 sample gni rdm "${slow[@]}" "${@:2}"
}
