# shellcheck shell=bash
# The cases of test/scripts/verbs that have another program at one end of an FI_EP_MSG connection.
# shellcheck disable=SC2154

compile_msg_peers() {
	gcc -D_GNU_SOURCE "$top/test/rdma/msg_ofi.c" -o msg_ofi -lfabric &&
		gcc -D_GNU_SOURCE "$top/test/rdma/msg_plain.c" -o msg_plain -lrdmacm -libverbs
}

# Run one end of the exchange in the background, with its output in a file named after its role.
start_peer() { # weft|stock|plain listen|call ARGUMENT...
	local command=(./msg_ofi)
	[[ $1 != weft ]] || command=(env LD_LIBRARY_PATH="$prefix/lib/weft" ./msg_ofi)
	[[ $1 != plain ]] || command=(./msg_plain)
	: >"$scratch/$2"
	timeout 100 "${command[@]}" "$2" "$RDMA_VM_ADDR" "${@:3}" >"$scratch/$2" 2>&1 &
}

await_line() { # ROLE LINE PROCESS
	until grep -qx "$2" "$scratch/$1"; do
		kill -0 "$3" || fail "it ended before \"$2\": $(<"$scratch/$1")"
		sleep 0.1
	done
}

await_peer() { # weft|stock|plain ROLE PROCESS
	wait "$3" || fail "$1 failed to $2: $(<"$scratch/$2")"
	out=$(<"$scratch/$2")
	has "$out" '^exchanged$'
	[[ $1 != weft ]] || has "$out" "^verbs in $prefix/.*libweft.so"
	[[ $1 != stock ]] || has "$out" '^verbs in (/usr)?/lib/.*libfabric.so'
}

# Stock libfabric puts a header of its own before private data, so it gets none.
sends_reads_and_writes_go_between() { # DRIVER LISTENER CALLER
	local arguments=($((20000 + RANDOM % 10000))) listener
	[[ $2 == stock || $3 == stock ]] || arguments+=("sixteen bytes ok")
	start_peer "$2" listen "${arguments[@]}"
	listener=$!
	await_line listen listening $listener
	start_peer "$3" call "${arguments[@]}"
	await_peer "$3" call $!
	await_peer "$2" listen $listener
}

# This takes the guest's one interface down for a moment.
a_port_that_goes_down_is_named() { # DRIVER
	local port=$((20000 + RANDOM % 10000)) listener caller iface
	((EUID == 0)) || skip "only root may take the guest's interface down"
	iface=$(<"/sys/class/infiniband/$RDMA_VM_DEV/ports/1/gid_attrs/ndevs/0")
	export HOLD=1
	start_peer weft listen $port
	listener=$!
	await_line listen listening $listener
	start_peer weft call $port
	caller=$!
	await_line listen holding $listener
	await_line call holding $caller
	# shellcheck disable=SC2064
	trap "ip link set $iface up" EXIT
	ip link set "$iface" down
	await_peer weft listen $listener
	await_peer weft call $caller
	has "$(cat "$scratch"/{listen,call})" "(it|the link) is down"
	expect 1 weft-info -p verbs
	has "$out" "verbs: .*port.* is down.*$RDMA_VM_DEV"
}
