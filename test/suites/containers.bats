#!/usr/bin/env bats
# Ranks of one host in containers of their own. Where root runs this, the ranks are an ordinary user's.
load common
load hosts
unset FI_TCP_IFACE FI_UDP_IFACE
bin=$scratch/prefix/bin
export LD_LIBRARY_PATH=$scratch/prefix/lib/weft FI_WEFT_AUTH_KEY=shared-by-the-containers
user=(prlimit --nofile=1024 setpriv --reuid 65534 --regid 65534 --clear-groups)
"${user[@]}" true 2>/dev/null || user=(prlimit --nofile=1024)

setup_file() {
	open_scratch_to_other_users
	cp -a "$prefix" "$scratch/prefix"
}

# Containers 0 and 1 are hosts with a network between them. Container 1 takes the namespaces that
# $shared names from container 0, and each has a PID namespace of its own if $own_pids is set.
in_container() { # NUMBER COMMAND...
	local kind enter=() pids=()
	for kind in net ipc; do
		enter+=("--$kind=/proc/${hosts[$([[ $shared == *$kind* ]] && echo 0 || echo "$1")]}/ns/$kind")
	done
	[[ ! ${own_pids-} ]] || pids=(unshare -pf --kill-child --mount-proc)
	exec nsenter "${enter[@]}" "${pids[@]}" "${user[@]}" "${@:2}"
}

start_pair() { # SHARED
	shared=$1
	join_two_hosts 198.18.0.1/24 198.18.0.2/24
	in_container 1 "$bin/weft-perf" --listen 7000 >"$scratch/server" 2>&1 &
	server=$! address=198.18.0.2:7000
	[[ $shared != *net* ]] || address=127.0.0.1:7000
}

count_ipc_objects() {
	on 0 ipcs | grep -c '^0x' || true
}

the_link_is() { # LINK PROVIDER SHARED [own-pids]
	local own_pids=${4-} stats
	start_pair "$3"
	FI_WEFT_STATS=all run -0 in_container 0 timeout 60 "$bin/weft-perf" --connect "$address" -p "$2" --verify -t 2 -s 8,20K,2M
	wait "$server" || fail "$(<"$scratch/server")"
	has "$output" 'Every payload was checked'
	stats=$(stats_of "$2")
	at_least $((2 << 20)) "$1.received.rendezvous.bytes"
	(($(total '.*[.]received[.].*') == $(total "$1.received[.].*"))) || fail "another link was used: $stats"
	has "$(count_ipc_objects)" '^0$'
}
@test "the_link_is shm shm ipc" { call_title; }
@test "the_link_is shm weft ipc" { call_title; }
@test "the_link_is shm shm ipc own-pids" { call_title; }
@test "the_link_is shm weft ipc own-pids" { call_title; }
@test "the_link_is shm shm net" { call_title; }
@test "the_link_is shm weft net" { call_title; }
@test "the_link_is tcp weft nothing" { call_title; }

@test "with_no_thread_shared_ipc_is_not_enough" {
	FI_WEFT_PROGRESS_THREAD=no the_link_is tcp weft ipc
}

@test "shm_alone_is_refused_if_nothing_is_shared" {
	start_pair nothing
	run ! in_container 0 timeout 60 "$bin/weft-perf" --connect "$address" -p shm -s 8
	has "$output" 'Connection refused'
}

@test "a_killed_job_leaves_nothing" {
	local tries=0
	start_pair ipc
	in_container 0 "$bin/weft-perf" --connect "$address" -t 30000 -s 1M >"$scratch/client" 2>&1 &
	# Both have attached the directory, and each other's segment.
	until (($(on 0 ipcs -m | awk '$6 >= 2' | wc -l) >= 3)); do
		((++tries < 500)) || fail "they share no System V memory: $(on 0 ipcs -m; cat "$scratch/client")"
		sleep 0.02
	done
	kill -KILL $! "$server"
	wait $! "$server" || true
	has "$(count_ipc_objects)" '^0$'
}

# No network joins the ranks under --unshare net, so only shm can carry what passes.
ranks_apart() { # PROVIDER KINDS
	local cases=(message/the_best_link_carries_it wait/death_wakes_a_waiter 'wait/blocking_reads*')
	[[ $2 != net* ]] || cases+=('message/every_size_*' 'message/crossing*' flow/flood_of_sends_is_held_back
		'death/with_threads*' 'death/a_later*' 'death/*successor*' 'goodbye/directed*' 'goodbye/from_peers*' 'start/one*')
	[[ $1 != shm ]] || cases+=('local/a_peer_without*' 'local/*not_taken_for_dead')
	"${user[@]}" unshare -rn true 2>/dev/null || skip "an ordinary user may not make namespaces"
	new_host
	run -0 on 0 "${user[@]}" "$bin/weft-check" --require-weft -p "$1" --unshare "$2" "${cases[@]}"
	has "$output" ' 0 failed, 0 skipped'
	has "$(count_ipc_objects)" '^0$'
}
@test "ranks_apart shm net" { call_title; }
@test "ranks_apart weft net,pid" { call_title; }
@test "ranks_apart weft ipc" { call_title; }

@test "ranks_that_share_nothing_do_not_meet" {
	unshare -in true 2>/dev/null || skip "this user may not make namespaces"
	run -1 "$bin/weft-check" -p shm --unshare net,ipc message/the_best_link_carries_it
	has "$output" ' 0 passed, 1 failed'
}
