#!/usr/bin/env bats
# weft-info as a user meets it. Each of the doctor's findings is made true, and then looked for.
load common
load hosts

stock=$(realpath -m "$(gcc -print-file-name=libfabric.so)")
nasty=$'q"\\ \n\t\x01 \xc3\xa9\xf0\x9f\x98\x80 \xff\xc0\x80\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82'
nasty_read='"q\"\\ \n\t\x01 \xe9\U0001f600 " + 12 * "\ufffd"'

setup_file() {
	mkdir "$scratch/plugins" "$scratch/broken"
	gcc -I"$top" -o "$scratch/filtered" "$top/test/info/filtered.c"
	if [[ -e $stock ]] && command -v fi_info >/dev/null; then
		gcc -shared -fPIC -o "$scratch/plugins/libodd-fi.so" "$top/test/info/plugin.c" -lfabric
	else
		export SKIP_REASON="stock libfabric and its fi_info are not installed"
	fi
}

# The command's standard output must be strict JSON. CLAIM is Python, and calls that value j.
json_holds() { # CLAIM STATUS COMMAND...
	local status=0
	needs python3
	timeout 20 "${@:3}" >"$scratch/json" || status=$?
	((status == $2)) || fail "status $status, not $2"
	python3 -c "import json, sys; j = json.loads(sys.stdin.buffer.read().decode()); assert $1, j" \
		<"$scratch/json"
}

# The doctor's report is left in $output. Its status must follow from its findings.
doctor() { # WRAPPER...
	local due=0
	run "$@" timeout 20 weft-info --doctor
	! grep -q '^warning ' <<<"$output" || due=3
	! grep -q '^error ' <<<"$output" || due=1
	((status == due)) || fail "status $status, not $due: $output"
	has "$output" '^[a-z]+ +library: '
}

finds() { # LEVEL CHECK TEXT [ADVICE]
	has "$output" "^$1 +$2: .*$3"
	[[ $1 == ok ]] || has "$(grep -A1 -E "^$1 +$2: .*$3" <<<"$output")" "^ +.*$4"
}

@test "the_flags_mean_what_they_do_to_fi_info" {
	export FI_TCP_IFACE=lo # Another interface may gain its IPv6 address between two runs.
	local options
	for options in '' -v -l '-l -p tcp' '-p tcp -v' '-t FI_EP_MSG' '-c FI_MSG|FI_REMOTE_COMM -v' \
		'-m FI_CONTEXT -v' '-a FI_SOCKADDR_IN' '-d lo' '-f 127.0.0.0/8' '-n 127.0.0.1 -P 7000 -v' \
		'-s 127.0.0.1 -P 7000 -v' '-i FI_PROTO_SHM' '--provider=shm --ep_type=FI_EP_RDM --verbose' \
		'--caps=FI_ATOMIC --mode=FI_CONTEXT --addr_format=FI_ADDR_STR --verbose' \
		'--domain=lo --fabric=127.0.0.0/8 --node=127.0.0.1 --port=7 --verbose'; do
		read -ra options <<<"$options"
		run -0 weft-info "${options[@]}"
		output=${output%%$'\n'weft-info: these are not offered*} # fi_info does not say why a module is not offered.
		diff - <(weft-run fi_info "${options[@]}") <<<"$output" || fail "${options[*]}"
	done
}

@test "constants_are_taken_as_people_type_them" {
	run -0 weft-info -v -p TCP -t msg -c 'tagged, Fi_Rma,' -c atomics -a sockaddr_in
	diff - <(weft-info -v -p tcp -t FI_EP_MSG -c 'FI_TAGGED|FI_RMA|FI_ATOMIC' -a FI_SOCKADDR_IN) <<<"$output"
	run -0 weft-info -v -p shm --api 2.1
	has "$output" 'api_version: 2.1$'
}

@test "bad_options_name_themselves" {
	local options pattern
	while IFS=: read -r options pattern; do
		# shellcheck disable=SC2086
		run -2 weft-info $options
		has "$output" "$pattern"
	done <<-'END'
		-t rdn:--ep_type: "rdn" is not one of .*FI_EP_RDM
		-c FI_MSG|FI_TAG:--caps: "FI_TAG" is not one of FI_MSG, .*FI_DIRECTED_RECV$
		-m FI_MSG:--mode: "FI_MSG" is not one of .*FI_CONTEXT2
		-a ip4:--addr_format: "ip4" is not one of .*FI_SOCKADDR_IN6
		--api 9.0:"9.0" is not a version from 1.0 to 2
		--api 1:"1" is not a version
		tcp:"tcp" is not an option
		--nonsense:nonsense
		-p:requires an argument
		-l -e:cannot go together
		-n 127.0.0.1 -s 127.0.0.1:cannot go together
		--doctor -p tcp:takes no filter
	END
	run -2 sh -c 'weft-info >/dev/full'
	has "$output" 'cannot write'
}

says() { # PATTERN COMMAND...
	run -1 "${@:2}"
	has "$output" "^    $1"
}

@test "each_provider_says_why_not" {
	says 'tcp: ep_attr->type: wanted FI_EP_DGRAM, offered FI_EP_RDM or FI_EP_MSG$' weft-info -t dgram -c tagged
	has "$output" '^    weft: ep_attr->type'
	has "$output" '^    shm: ep_attr->type'
	says 'shm: caps: wanted \[FI_HMEM\], offered \[FI_MSG' weft-info -c msg,hmem
	says 'tcp: caps: wanted \[FI_SOURCE\]' weft-info -t msg -c source
	says 'shm: addr_format: wanted FI_SOCKADDR_IB, offered a format of its own$' weft-info -a sockaddr_ib
	says 'psm2: no such provider' weft-info -p psm2
	says 'tcp: left out by FI_PROVIDER' env FI_PROVIDER=shm weft-info -p tcp
	lacks "$output" 'no such provider'
	says 'weft: caps: wanted \[FI_REMOTE_COMM\].*\(FI_WEFT_LINKS leaves tcp out\)$' \
		env FI_WEFT_LINKS=shm weft-info -p weft -c remote_comm
	says 'tcp: FI_TCP_PORT_LOW_RANGE is not valid' env FI_TCP_PORT_LOW_RANGE=x weft-info -p weft,tcp -c remote_comm
	has "$output" '^    weft: FI_TCP_PORT_LOW_RANGE is not valid'
	run -1 weft-info -i 'no such text'
}

@test "reasons_name_what_the_host_has" {
	unset FI_TCP_IFACE
	join_two_hosts 10.1.0.1/24 10.1.0.2/24
	local info=(nsenter -t "${hosts[0]}" -i -n weft-info)
	says 'tcp: domain_attr->name: wanted "ib0", offered "eth0" or "lo"$' "${info[@]}" -d ib0 -p tcp
	says 'tcp: fabric_attr->name: wanted "x", offered "127.0.0.0/8"' "${info[@]}" -d lo -f x
	says 'tcp: caps: wanted \[FI_HMEM\]' "${info[@]}" -d lo -c hmem
	says 'tcp: none of eth0, lo has the address 10.1.0.9$' "${info[@]}" -p tcp -s 10.1.0.9
	says 'tcp: no route to 10.2.0.1 from eth0, lo$' "${info[@]}" -p tcp -n 10.2.0.1
	says 'weft: caps: .*\(no interface is up and has an address\)$' unshare -in weft-info -c remote_comm
}

@test "settings_are_listed" {
	run -0 env FI_WEFT_LINGER_MS=5 weft-info -g linger
	has "$output" '^# FI_WEFT_LINGER_MS: Integer$'
	has "$output" '^FI_WEFT_LINGER_MS=5$'
	lacks "$output" FI_PROVIDER
	run -1 weft-info -g nonsense
}

@test "json_has_the_answers" {
	json_holds '[(a["dest_addr"], a["ep_attr"]["type"], a["tx_attr"]["inject_size"], "FI_RMA" in a["caps"],
		a["domain_attr"]["name"]) for a in j["answers"]] == [("fi_sockaddr_in://127.0.0.1:7", "FI_EP_MSG",
		1024, True, "lo")] and j["error"] is None' 0 weft-info --json -t msg -n 127.0.0.1 -P 7
	json_holds '{"name": "odd", "version": "3.4"} in j["providers"]' 0 \
		env FI_PROVIDER_PATH="$scratch/plugins" weft-info --json -l
	json_holds 'j["error"] and "FI_WEFT_TIMEOUT_MS" in j["warnings"][0]' 1 \
		env FI_WEFT_TIMEOUT_MS=soon weft-info --json
}

@test "json_takes_any_bytes" {
	json_holds "j['answers'][0]['fabric_attr']['name'] == $nasty_read" 0 \
		env FI_PROVIDER_PATH="$scratch/plugins" FABRIC="$nasty" weft-info --json -p odd
	json_holds "not j['answers'] and all($nasty_read in r['reason'] for r in j['reasons'] if r['provider'] in ('weft', 'tcp', 'udp')) and j['reasons']" 1 \
		weft-info --json -d "$nasty"
	json_holds "[s['value'] for s in j['settings']] == [$nasty_read]" 0 \
		env FI_TCP_IFACE="$nasty" weft-info --json -g FI_TCP_IFACE
	json_holds "j['reasons'][-1]['provider'] == $nasty_read" 0 env FI_PROVIDER_PATH="$nasty" weft-info --json -l
	json_holds "j['level'] == 'error' and $nasty_read in j['findings'][0]['text']" 1 \
		env FI_WEFT_STATS="$nasty" weft-info --json --doctor
}

@test "it_describes_weft_whatever_is_on_the_path" {
	run -0 env LD_PRELOAD="$stock" weft-info -l
	has "$output" '^weft:'
	run -0 env LD_DEBUG=libs LD_LIBRARY_PATH="${stock%/*}" FI_PROVIDER_PATH="$scratch/plugins" weft-info -p odd
	has "$output" '^provider: odd'
	has "$output" 'calling init: .*/weft/libfabric.so.1'
	lacks "$output" "calling init: ${stock%/*}/libfabric"
}

@test "doctor_finds_bad_settings" {
	doctor env
	finds ok settings 'well formed'
	finds ok endpoint 'weft, the first provider'
	doctor env FI_WEFT_TIMEOUT_MS=soon FI_TCP_IFACE=ib9 FI_WEFT_STAT=1 FI_LOG_LEVEL=loud FI_VERBS_IFACE=ib0
	finds error settings 'FI_WEFT_TIMEOUT_MS="soon" is not valid' Correct
	finds error settings 'FI_TCP_IFACE="ib9" is not valid' Correct
	finds warning settings 'FI_WEFT_STAT is not .* FI_WEFT_STATS' Correct
	finds warning settings 'FI_LOG_LEVEL="loud"' Correct
	finds note settings 'FI_VERBS_IFACE is set' spelling
	finds error endpoint 'no provider is offered' weft-info
	finds error interface 'none to use' FI_TCP
	lacks "$output" '^note .*FI_WEFT_STAT'
	doctor env FI_PROVIDER=TCP,shmm
	finds warning settings 'FI_PROVIDER names "shmm"' Correct
	lacks "$output" 'names "TCP"'
	finds warning endpoint 'tcp, .* TCP within this host' FI_PROVIDER
	doctor env FI_WEFT_LINKS=tcp
	finds warning endpoint 'weft, .* TCP within this host' FI_WEFT_LINKS
	doctor env FI_WEFT_LINKS=shm
	finds warning endpoint 'only this host' FI_WEFT_LINKS
}

@test "doctor_finds_skipped_plugins" {
	echo text >"$scratch/broken/libbad-fi.so"
	doctor env FI_PROVIDER_PATH="$scratch/broken:$scratch/plugins"
	finds warning plugins 'libbad-fi.so: skipped: it is not a 64-bit' FI_PROVIDER_PATH
	finds ok plugins 'odd is loaded'
	doctor env FI_PROVIDER_PATH="$scratch/plugins" FI_PROVIDER=odd
	finds error endpoint 'odd cannot open one' FI_LOG_LEVEL
}

@test "doctor_reads_the_limits" {
	(($(ulimit -Hn) >= 4096)) || skip "the hard limit on descriptors is too low"
	doctor prlimit --nofile=4096 --memlock=65536
	finds ok descriptors 'open 4096'
	finds ok locked-memory '64 KiB'
	doctor prlimit --nofile=1024:4096
	finds ok descriptors 'open 4096 .*soft one is 1024'
	doctor prlimit --nofile=1024
	finds note descriptors 'open 1024 ' 'hard limit raised'
	doctor prlimit --nofile=100 --memlock=65536 env FI_PROVIDER_PATH="$scratch/plugins"
	finds warning descriptors 'open 100 ' 'hard limit raised'
	finds warning locked-memory '64 KiB' 'ulimit -l'
}

@test "doctor_says_which_interface_and_why" {
	unset FI_TCP_IFACE
	join_two_hosts 10.1.0.1/24 169.254.0.2/16
	doctor unshare -in
	finds warning interface 'none is up' 'ip link'
	doctor on 1
	finds warning interface 'eth0 \(169.254.0.2\) .*link-local' FI_TCP_IFACE
	doctor on 0 env FI_TCP_IFACE=lo
	finds warning interface 'lo \(127.0.0.1\) .*FI_TCP_IFACE allows: it is loopback' FI_TCP_IFACE
	doctor on 0
	finds ok interface 'eth0 \(10.1.0.1\) .*a device'
	on 0 sh -c 'ip link set gap1 name docker0 up && ip link set gap up &&
		ip address add 172.17.0.1/16 dev docker0 && ip address add 10.3.0.1/24 dev gap &&
		ip route add default via 10.3.0.2'
	until [[ $(on 0 ip link | grep -c 'state UP') == 3 ]]; do sleep 0.02; done
	doctor on 0
	finds note interface 'gap \(10.3.0.1\) .*default route; the others are eth0 \(10.1.0.1\), docker0' FI_TCP_IFACE
	doctor on 0 env FI_TCP_IFACE=docker0
	finds warning interface 'docker0 .*a bridge' FI_TCP_IFACE
}

needs_copies() {
	doctor env
	grep -q '^ok  *copy: it works' <<<"$output" && return
	grep -qsE '^(Seccomp:.)?[1-3]$' /proc/sys/kernel/yama/ptrace_scope /proc/self/status ||
		fail "nothing here refuses copies: $output"
	skip "this host refuses cross-process copies"
}

@test "doctor_names_the_setting_against_copies" {
	needs_copies
	doctor env FI_SHM_DISABLE_CMA=yes
	finds warning copy 'it works, but FI_SHM_DISABLE_CMA' Unset
}

@test "doctor_names_seccomp" {
	"$scratch/filtered" refuse true || skip "this kernel has no seccomp filters"
	doctor "$scratch/filtered" refuse
	finds warning copy 'seccomp filter refuses.*siblings: Operation not permitted' process_vm_readv
	doctor "$scratch/filtered" kill
	finds error copy 'seccomp filter kills' FI_SHM_DISABLE_CMA=1
	doctor "$scratch/filtered" kill env FI_SHM_DISABLE_CMA=1
	finds ok copy 'would not work here'
}

powerless=(setpriv --bounding-set=-all --inh-caps=-all)
((EUID == 0)) || powerless=(env)

@test "doctor_names_yama" {
	[[ $(cat /proc/sys/kernel/yama/ptrace_scope 2>&1) == 1 ]] || skip "Yama's ptrace_scope is not 1 here"
	doctor "${powerless[@]}"
	finds warning copy 'Yama .*parent to child: works; child to parent: refused' ptrace_scope=0
}

# No process may ptrace one whose program it cannot read. Yama's file is a stand-in.
@test "doctor_names_other_refusals" {
	needs_copies
	mkdir -p "$scratch/moved/bin" "$scratch/kernel/yama"
	ln -s "$prefix/lib" "$scratch/moved/lib"
	install -m 111 "$prefix/bin/weft-info" "$scratch/moved/bin"
	doctor "${powerless[@]}" env PATH="$scratch/moved/bin:$PATH"
	finds warning copy 'the kernel refuses it' readable
	finds note library 'weft-perf cannot be run' ldd
	unshare -m true 2>/dev/null || skip "this user may not make a mount namespace"
	echo 2 >"$scratch/kernel/yama/ptrace_scope"
	# shellcheck disable=SC2016
	doctor unshare -m sh -c 'mount --bind "$0" /proc/sys/kernel && exec "$@"' "$scratch/kernel" \
		"${powerless[@]}" env PATH="$scratch/moved/bin:$PATH"
	finds warning copy 'Yama refuses it with ptrace_scope 2' ptrace_scope=0
}

@test "doctor_says_what_containers_must_share" {
	local net ipc
	new_host
	net=$(on 0 stat -Lc %i /proc/self/ns/net) ipc=$(on 0 stat -Lc %i /proc/self/ns/ipc)
	doctor on 0
	finds note containers "user $EUID .* network namespace \($net\) or this IPC namespace \($ipc\)" --ipc=host
	doctor on 0 env FI_WEFT_PROGRESS_THREAD=no
	finds note containers "\($net\), and no others, since FI_WEFT_PROGRESS_THREAD" unset
	on 0 sh -c 'echo 4096 >/proc/sys/kernel/shmmax' || skip "the limits of System V cannot be set"
	doctor on 0
	finds note containers 'and no others, since a mailbox cannot be opened' 'ipcs -l'
}

@test "doctor_says_which_library_loads" {
	doctor env -u LD_LIBRARY_PATH
	finds note library "system's search path, .*libfabric.so.1, which is not Weft's" weft-run
	doctor weft-run
	finds ok library "LD_PRELOAD, .*/weft/libfabric.so.1, which is this Weft"
	doctor env LD_LIBRARY_PATH="$prefix/lib/weft"
	finds note library 'LD_LIBRARY_PATH, .*this Weft' 'run path'
	doctor env LD_LIBRARY_PATH="$prefix/lib/weft" LD_PRELOAD="$stock"
	finds warning library "LD_PRELOAD, .*$stock, which is not Weft's" LD_PRELOAD
	doctor env -u LD_LIBRARY_PATH LD_PRELOAD="$prefix/lib/libfabric/libweft-fi.so"
	finds ok library 'with Weft as its plugin'
	doctor env LD_PRELOAD="$scratch/libgone.so"
	finds warning library 'libgone.so.* cannot be preloaded' LD_PRELOAD
	cp -a "$prefix/lib" "$scratch/other lib"
	doctor env LD_LIBRARY_PATH="$scratch/other lib/weft:$scratch/other lib"
	finds warning library 'other lib/weft/libfabric.so.1, which is another installation' weft-run
}

# The host has eth0, with IPv4 alone, and loopback.
join_host_without_ipv6() {
	unset FI_TCP_IFACE FI_UDP_IFACE
	join_two_hosts 10.1.0.1/24 10.1.0.2/24
	on 0 sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1
}

offers_nothing() { # COMPLAINT SETTING...
	run ! on 0 env "${@:2}" weft-info
	has "$output" "$1"
}

@test "a_hook_is_not_ignored_in_silence" {
	run -0 env FI_HOOK=perf FI_OFFLOAD_COLL_PROVIDER=off_coll weft-info -p shm
	has "$(grep -c 'FI_HOOK is ignored: Weft has no hooks' <<<"$output")" '^1$'
	has "$output" 'FI_OFFLOAD_COLL_PROVIDER is ignored'
	has "$output" '^provider: shm'
	run -0 env FI_HOOK= weft-info -p shm
	lacks "$output" ignored
}

@test "shm_has_text_addresses_without_a_hint" {
	run -0 weft-info -v -p shm -s fi_shm://server
	has "$output" 'addr_format: FI_ADDR_STR'
	has "$output" 'src_addr: fi_shm://[0-9a-f]{20}$'
}

@test "a_wrong_restriction_leaves_no_offer" {
	local setting
	join_host_without_ipv6
	for setting in FI_{TCP,UDP}_IFACE={nosuch,^eht0,'^eth0;lo','lo,^eth0',^} FI_TCP_PORT_{LOW,HIGH}_RANGE=4k \
		FI_WEFT_LINKS={shn,^tpc,'shm,^tcp',^} FI_OFI_MRAIL_ADDR=10.9.9.9 \
		FI_PROVIDER={^upd,^tcp\,upd,'^tcp;udp','^udp;ofi_rxm','udp;^ofi_rdx','tcp,^udp',^}; do
		offers_nothing "${setting%%=*}=.* is not valid" "$setting"
	done
	offers_nothing 'no lower than' FI_TCP_PORT_LOW_RANGE=5000 FI_TCP_PORT_HIGH_RANGE=4000
	run ! on 0 env FI_TCP_IFACE=eth0 weft-info -n ::1 -t FI_EP_RDM
	has "$output" 'FI_TCP_IFACE leaves no address of the same family as ::1'
}

@test "a_misspelt_restriction_leaves_no_offer" {
	local name
	join_host_without_ipv6
	for name in FI_TCP_{IFACES,IFCAE,INTERFACE,IF} fi_tcp_iface FI_{TPC,WEFT_TCP}_IFACE; do
		offers_nothing "$name is not valid.* mean FI_TCP_IFACE" "$name=lo"
	done
	for name in FI_{PROVIDERS,PROVDIER,PROV,WEFT_LINK,UDP_IFAC,VERB_IFACE,MRAIL_ADDR,TCP_PORT_{LOW,HIGH,RANGE}}; do
		offers_nothing "$name is not valid.* did you mean" "$name=1"
	done
	run ! on 0 env FI_WEFT_LINK=shm FI_PROVIDER=weft FI_PROVIDER_PATH="$prefix/lib/libfabric" fi_info
	has "$output" 'mean FI_WEFT_LINKS'
}

@test "a_sound_restriction_is_no_mistake" {
	local setting
	join_host_without_ipv6
	for setting in FI_TCP_IFACE={'^LO, ^docker0',nosuch\,eth0} FI_PROVIDER={^psm3\,sockets,'^udp;rxd',^verbs} \
		FI_{EFA,SOCKETS,NET}_IFACE=lo FI_TCP_{TX_SIZE=1,IFACES=} FI_PROVIDER_PATH=/nowhere CI_PROVIDER=x; do
		has "$(on 0 env "$setting" weft-info 2>&1)" '^provider: weft'
	done
	has "$(on 0 env FI_TCP_IFACE=nosuch weft-info -p shm 2>&1)" '^provider: shm'
	has "$(on 0 env FI_TCP_IFACE=eth0 weft-info -n ::1 -t FI_EP_DGRAM 2>&1)" '^provider: udp'
}

@test "doctor_passes_a_sound_host" {
	needs_copies
	join_two_hosts 10.1.0.1/24 10.1.0.2/24
	run -0 nsenter -t "${hosts[0]}" -i -n env -u FI_TCP_IFACE weft-run weft-info --doctor
	lacks "$output" '^(warning|error)'
}
