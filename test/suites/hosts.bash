# shellcheck shell=bash
# Hosts for the suites. Each is a network, an IPC and a UTS namespace that the case makes for itself.
# With one IPC namespace, two of them could share memory, and their traffic would pass the network by.
hosts=()

# Make host number N, which has loopback and the name hostN, and lasts as long as the case.
new_host() {
	needs ip
	unshare -inu true 2>/dev/null || skip "this user may not make a network namespace"
	unshare -inu sleep infinity &
	hosts+=($!)
	until [[ $(readlink /proc/$!/ns/net) != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
	nsenter -t $! -i -n -u sh -c "ip link set lo up && hostname host$((${#hosts[@]} - 1))"
}

on() { # HOST COMMAND...
	timeout -k 5 60 nsenter -t "${hosts[$1]}" -i -n -u "${@:2}"
}

join_two_hosts() { # ADDRESS-0 ADDRESS-1
	local addresses=("$@") options=()
	[[ $1 != *:* ]] || options=(nodad)
	new_host
	new_host
	on 0 ip link add gap type veth peer name gap1 # So eth0 has a different index on each host.
	on 0 ip link add eth0 type veth peer name eth0 netns "${hosts[1]}"
	for host in 0 1; do
		on $host ip link set eth0 addrgenmode none up
		on $host ip address add "${addresses[host]}" dev eth0 "${options[@]}"
	done
	for host in 0 1; do
		until on $host ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done
	done
}
