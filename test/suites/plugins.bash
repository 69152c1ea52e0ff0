# shellcheck shell=bash
# For the suites that load plugins.
drop_in=$prefix/lib/weft/libfabric.so.1

# Build test/plugins/NAME.c as $scratch/NAME, once.
program() { # NAME
	[[ -e $scratch/$1 ]] || gcc -D_GNU_SOURCE -rdynamic "$top/test/plugins/$1.c" -o "$scratch/$1"
}

# Build a plugin as its vendor would: against stock libfabric.
plugin() { # SOURCE FILE OPTION...
	mkdir -p "$(dirname "$2")"
	gcc -shared -fPIC "${@:3}" "$top/test/plugins/$1.c" -o "$2" -lfabric
}

# Run the client on a library. It must end with this status.
client() { # STATUS LIBRARY [PROVIDER [NODE]]
	program client
	run -"$1" "$scratch/client" "${@:2}"
}

# The drop-in's offers must be these, as NAME MAJOR-VERSION, parted by commas.
offers_are() { # OFFERS [PROVIDER]
	local got
	client 0 "$drop_in" "${2-}"
	got=$(awk '$1 == "offer" && $2 !~ /ofi_rx[md]$/ && !seen[$2, $3]++ { print $2, $3 }' <<<"$output" | paste -sd,)
	[[ $got == "$1" ]] || fail "the offers are \"$got\", not \"$1\": $output"
	lacks "$output" '^signal'
}
