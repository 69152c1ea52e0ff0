#!/usr/bin/env bats
# The distribution's own fi_info and fi_pingpong, on the drop-in.
load common
export LD_LIBRARY_PATH=$prefix/lib/weft

@test "fi_info_lists_weft_first" {
	needs fi_info
	run -0 fi_info --version
	has "$output" Weft
	run -0 fi_info
	has "$(grep provider: <<<"$output" | uniq | xargs)" '^provider: weft provider: tcp provider: udp provider: shm provider: tcp;ofi_rxm provider: udp;ofi_rxd$'
	run -0 fi_info -l
	has "$(xargs <<<"$output")" '^weft: version: [0-9.]+ tcp:'
	run -0 env FI_PROVIDER=^weft fi_info -v -t FI_EP_RDM -c FI_TAGGED -a FI_SOCKADDR_IN -n 127.0.0.1 -P 7471
	has "$output" 'dest_addr: fi_sockaddr_in://127.0.0.1:7471'
	has "$output" 'caps: \[ FI_TAGGED, FI_RECV, FI_SEND'
}

@test "the_log_speaks_only_when_asked" {
	needs fi_info
	run -61 fi_info -c FI_HMEM
	lacks "$output" weft:
	run -61 env FI_LOG_LEVEL=Warn fi_info -c FI_HMEM
	has "$output" '^weft:[0-9]+:core:core:<warn> no provider matches: weft: caps: wanted \[FI_HMEM\]'
	run -61 env FI_LOG_LEVEL=debug FI_LOG_PROV=tcp fi_info -c FI_HMEM
	lacks "$output" weft:
}

@test "a_malformed_setting_speaks_once" {
	needs fi_info
	run -61 env FI_TCP_PORT_LOW_RANGE=low fi_info
	has "$(grep -c 'FI_TCP_PORT_LOW_RANGE="low".*from 0 to 65535' <<<"$output")" '^1$'
	run -61 env FI_LOG_LEVEL=warn FI_LOG_SUBSYS=ep-ctrl fi_info -c FI_HMEM
	has "$output" 'FI_LOG_SUBSYS="ep-ctrl".*ep_ctrl'
	run -61 env FI_TCP_PORT_LOW_RANGE=5000 FI_TCP_PORT_HIGH_RANGE=4000 fi_info -p tcp
	has "$output" 'no lower than FI_TCP_PORT_LOW_RANGE'
	run -61 env FI_LOG_LEVEL=loud fi_info -c FI_HMEM
	has "$output" 'FI_LOG_LEVEL="loud".*warn, trace, info or debug'
}

fi_pingpong_runs() { # PROVIDER MODE
	local options=(-p "$1" -e rdm -m "$2" -c -I 20) port=$((20000 + RANDOM % 10000)) link=shm
	needs fi_pingpong ss
	[[ $1 != tcp ]] || link=tcp
	export FI_WEFT_STATS=all
	timeout 60 fi_pingpong "${options[@]}" -B $port >"$scratch/server" 2>&1 &
	for _ in {1..100}; do
		[[ -z $(ss -Hltn "sport = $port") ]] || break
		sleep 0.05
	done
	run -0 fi_pingpong "${options[@]}" -P $port 127.0.0.1
	wait $! || fail "the server failed: $(<"$scratch/server")"
	has "$output" '^1m +20 +=20'
	has_stats "$1" " $link.connections=1 .*$link.sent.rendezvous.messages=20 "
}
@test "fi_pingpong_runs weft tagged" { call_title; }
@test "fi_pingpong_runs weft msg" { call_title; }
@test "fi_pingpong_runs tcp tagged" { call_title; }
# bats test_tags=slow
@test "fi_pingpong_runs tcp msg" { call_title; }
@test "fi_pingpong_runs shm tagged" { call_title; }
# bats test_tags=slow
@test "fi_pingpong_runs shm msg" { call_title; }

# The library does not name libfabric as needed, and is loaded last, so its constructor runs first.
@test "a_constructor_may_call_before_wefts_have_run" {
	cat >"$scratch/early.c" <<-'END'
		#include <rdma/fabric.h>
		#include <stdio.h>
		__attribute__((constructor)) static void early(void)
		{
			struct fi_info *info;

			if (!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, NULL, &info))
				puts(info->fabric_attr->prov_name);
		}
	END
	needs_stock_libfabric
	cd "$scratch"
	gcc -shared -fPIC -o libearly.so early.c
	gcc -shared -o libmiddle.so -x c /dev/null -x none -Wl,--no-as-needed "$scratch/libearly.so"
	gcc -o early -x c - -x none -Wl,--no-as-needed,--allow-shlib-undefined "$scratch/libmiddle.so" \
		<<<'int main(void) { return 0; }'
	run -0 env LD_PRELOAD="$prefix/lib/weft/libfabric.so.1" ./early
	has "$output" '^weft$'
}
