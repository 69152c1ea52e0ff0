# shellcheck shell=bash
# A cluster of two hosts whose networks can fail, and test/mpi/survivor.c as a job on it. This needs
# hosts.bash and mpi.bash. Host N has 198.18.0.N+1 on eth0, which has the default route, and
# 198.18.1.N+1 on eth1. Host 2 is the launcher's. It reaches each of the two by a third network, on
# which they cannot reach each other, so the launcher is spared the faults and offers no way round them.
patience=30    # Seconds to wait for anything.
before_rank=() # A command that each rank is started by.

await() { # COMMAND...: until it succeeds
	local end=$((SECONDS + patience)) tries=0
	until "$@"; do
		((SECONDS < end)) || return
		if ((++tries < 5)); then sleep 0.03; else sleep 0.1; fi
	done
}

on_both() { # COMMAND...
	on 0 "$@" && on 1 "$@"
}

has_links_up() { # HOST
	! on "$1" ip -o link show up | grep -qE 'NO-CARRIER|state (DOWN|LOWERLAYERDOWN)'
}

# Both hosts also have a container bridge, with one address.
make_cluster() { # [NETWORKS [MILLISECONDS-OF-ROUND-TRIP]]
	local host network networks=${1-2}
	needs nft ss
	for host in 0 1 2; do new_host; done
	if [[ ${2-} ]]; then
		[[ -w /dev/net/tun ]] || skip "this user may not make a tunnel"
		nsenter -t "${hosts[2]}" -n python3 -B "$top/test/bench/delay_line.py" eth0 $(($2 / 2)) "${hosts[@]:0:2}" &
		await on_both ip link show eth0 &>/dev/null
	fi
	for ((network = ${2+1} + 0; network < networks; network++)); do
		on 0 ip link add eth$network type veth peer name eth$network netns "${hosts[1]}"
	done
	for host in 0 1; do
		on 2 ip -batch - <<-END
			link add to$host type veth peer name mgmt netns ${hosts[host]}
			link set to$host addrgenmode none up
			address add 198.19.0.9/24 dev to$host
			route add 198.19.0.$((host + 1)) dev to$host
		END
		{
			echo "link add docker0 type veth peer name veth0"
			for network in docker0 veth0 mgmt; do echo "link set $network addrgenmode none up"; done
			echo "address add 172.17.0.1/16 dev docker0"
			echo "address add 198.19.0.$((host + 1))/24 dev mgmt"
			for ((network = 0; network < networks; network++)); do
				echo "link set eth$network addrgenmode none up"
				echo "address add 198.18.$network.$((host + 1))/24 dev eth$network"
			done
			echo "route add default via 198.18.0.254"
		} | on $host ip -batch -
		mkdir -p "$scratch/hosts/198.19.0.$((host + 1))"
		echo "${hosts[host]}" >"$scratch/hosts/198.19.0.$((host + 1))/pid"
	done
	on_both nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }' ||
		skip "this kernel lacks nftables"
	for host in 0 1 2; do await has_links_up $host; done
}

firewall() { # RULE: for what both hosts receive
	on_both nft "add rule inet faults in $1"
}

# As a switch that fails: both hosts keep their carrier, and packets vanish.
silence() { # INTERFACE
	firewall "iifname $1 drop"
}

firewall_has_acted() { # By a rule that has a counter.
	[[ $(on_both nft list ruleset) == *'counter packets '[1-9]* ]]
}

unplug() { # INTERFACE
	on 1 ip link set "$1" down
	unplugged=$1
}

repair() {
	on_both nft flush chain inet faults in
	[[ ! ${unplugged-} ]] || on 1 ip link set "$unplugged" up
}

# Have find_mpi's MPI start its ranks on the cluster, and set $survivor to the job's program.
prepare_job() { # DIRECTORY-OF-PROGRAMS
	survivor=$1/survivor/$mpi
	compile_for_mpi "$survivor" -D_GNU_SOURCE "$top/test/mpi/survivor.c" "$top/src/tools/pattern.c"
	use_remote_hosts 1 198.19.0.9 198.19.0.1 198.19.0.2
	is_like_mpich || mpirun+=(--mca plm_rsh_no_tree_spawn 1)
}

# The command ends with the launcher's arguments. This returns once the job has made some steps.
start_job() { # COMMAND...
	job=$(mktemp -d "$scratch/job.XXXX")
	nsenter -t "${hosts[2]}" -i -n -u "$@" -n 2 "${before_rank[@]}" "$survivor" "$job" ${with_atomics:+--atomics} &>"$job/output" </dev/null &
	launcher=$!
	job_goes_on
}

steps() { # Set $step.
	step=0
	[[ ! -s $job/step ]] || read -r step <"$job/step"
}

job_has_ended() {
	! kill -0 "$launcher" 2>/dev/null
}

job_has_ended_or_reached() { # STEP
	steps
	((step >= $1)) || job_has_ended
}

# Wait for a step that has both begun and ended since now.
job_goes_on() {
	local step
	steps
	await job_has_ended_or_reached $((step + 2)) && ! job_has_ended && return
	echo "the job has $(job_has_ended && echo failed || echo hung) at step $step:"
	cat "$job/output"
	return 1
}

pause_job() {
	touch "$job/pause"
	await test -e "$job/paused"
}

# Set $output, and succeed if both ranks have found all their results right.
finish_job() {
	local ended=0
	touch "$job/stop"
	await job_has_ended && wait "$launcher" || ended=$?
	output=$(<"$job/output")
	[[ $ended == 0 && $(grep -c '^rank . pid [0-9]* checked' <<<"$output") == 2 ]] && return
	echo "the job has not ended well: $output"
	return 1
}

reset_sockets_of() { # HOST: fail if it has none
	[[ $(nsenter -t "${hosts[$1]}" -n ss -HKtn state established dst 198.18.0.0/16 2>/dev/null) ]]
}

# The hosts take turns. $resets counts those after which the job went on.
reset_sockets() { # TIMES
	for ((resets = 0; resets < $1; resets++)); do
		((resets)) || reset_sockets_of 0 || skip "this kernel cannot destroy sockets"
		((!resets)) || await reset_sockets_of $((resets % 2)) || return
		job_goes_on || return
	done
}

outage() { # SECONDS
	silence 'eth*'
	sleep "$1"
	repair
	job_goes_on
}
