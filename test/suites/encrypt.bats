#!/usr/bin/env bats
# Encryption as a user meets it: which peers get it by default, and the module in a real process.
load common
load hosts
load mpi
export FI_WEFT_STATS=all
perf=(weft-perf --verify -t 2 -s '8,2M' latency)

setup_file() {
	[[ -e $prefix/lib/weft/libweft-tls.so ]] || export SKIP_REASON="the TLS module was not built (libssl-dev)"
}

is_encrypted() {
	has "$output" 'Every payload was checked'
	has_stats "" ' channels.encrypted='
	lacks "$output" channels.unencrypted
}

# Each host reaches the other by its default route, if they have no subnet in common.
by_default() { # encrypted|unencrypted ADDRESS-0 ADDRESS-1
	local host server=${3%/*} family=-4
	unset FI_TCP_IFACE
	[[ $server != *:* ]] || server=[$server] family=-6
	join_two_hosts "$2" "$3"
	for host in 0 1; do on $host ip $family route add default dev eth0; done
	on 1 weft-run weft-perf --listen "$server:7000" >"$scratch/server" 2>&1 &
	LD_DEBUG=files run -0 on 0 weft-run "${perf[@]}" --connect "$server:7000"
	wait $! || fail "$(<"$scratch/server")"
	if [[ $1 == encrypted ]]; then
		is_encrypted
		has "$output" 'file=libssl'
	else
		has_stats weft ' channels.unencrypted='
		lacks "$output" 'channels.encrypted|file=lib(ssl|crypto)'
	fi
}
@test "by_default encrypted 198.18.0.1/24 198.18.1.1/24" { call_title; }
@test "by_default encrypted 2001:db8::1/64 2001:db8:1::1/64" { call_title; }
@test "by_default encrypted 10.0.0.1/24 198.18.1.1/24" { call_title; }
@test "by_default encrypted 198.18.0.1/24 10.0.0.1/24" { call_title; }
@test "by_default unencrypted 198.18.0.1/23 198.18.1.1/23" { call_title; }
@test "by_default unencrypted 2001:db8::1/64 2001:db8::2/64" { call_title; }
@test "by_default unencrypted 10.0.0.1/24 172.16.0.1/24" { call_title; }

@test "the_plugin_encrypts" {
	needs_stock_libfabric
	FI_WEFT_ENCRYPT=yes FI_WEFT_LINKS=tcp run -0 weft-run --plugin "${perf[@]}" -p weft
	is_encrypted
	lacks "$output" 'weft/libfabric.so'
}

an_mpi_job_is_encrypted() { # MPI
	use_mpi "$1"
	FI_WEFT_ENCRYPT=yes run_suite tcp 2 'messages/*'
	for_each_rank tcp 2 at_least 1 channels.encrypted
	lacks "$output" channels.unencrypted
}
# bats test_tags=slow
@test "an_mpi_job_is_encrypted openmpi5" { call_title; }
# bats test_tags=slow
@test "an_mpi_job_is_encrypted mpich" { call_title; }

@test "the_applications_openssl_configuration_does_not_apply" {
	cat >"$scratch/openssl.cnf" <<-EOF
		openssl_conf = all
		[all]
		ssl_conf = ssl
		providers = providers
		[providers]
		null = null
		[null]
		activate = 1
		[ssl]
		system_default = tls
		[tls]
		MaxProtocol = TLSv1.2
		Protocol = -TLSv1.3
		Ciphersuites = TLS_AES_256_GCM_SHA384
		CipherString = DEFAULT@SECLEVEL=5
		Groups = P-521
		RecordPadding = 16384
	EOF
	OPENSSL_CONF=$scratch/openssl.cnf FI_WEFT_ENCRYPT=yes run -0 weft-run "${perf[@]}" -p tcp
	is_encrypted
}

@test "yes_needs_a_key_except_for_shared_memory" {
	export FI_WEFT_ENCRYPT=yes
	run -1 weft-run --no-key "${perf[@]}"
	has "$output" 'FI_WEFT_ENCRYPT="yes" is not valid: .* only with a job key'
	run -0 weft-run --no-key "${perf[@]}" -p shm
}

@test "a_wrong_value_offers_nothing" {
	FI_WEFT_ENCRYPT=always run -1 weft-info
	has "$output" 'FI_WEFT_ENCRYPT="always" is not valid: it accepts auto, 1, yes'
}

@test "a_missing_module_is_named" {
	run weft-info --doctor
	has "$output" '^ok +encryption: .* by OpenSSL'
	mkdir "$scratch/moved"
	cp -a "$prefix/bin" "$prefix/lib" "$scratch/moved"
	PATH=$scratch/moved/bin:$PATH
	rm "$scratch/moved/lib/weft/libweft-tls.so"
	run weft-info --doctor
	has "$output" '^note +encryption: the TLS module was not built: there is no .*/moved/'
	run -0 weft-run "${perf[@]}" -p tcp
	echo broken >"$scratch/moved/lib/weft/libweft-tls.so"
	FI_WEFT_ENCRYPT=yes run -1 weft-run "${perf[@]}" -p tcp
	has "$output" 'the TLS module cannot be loaded: .*libweft-tls.so'
}
