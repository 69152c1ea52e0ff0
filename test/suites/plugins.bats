#!/usr/bin/env bats
# Other people's plugins in the drop-in, and the settings that reach them.
load common
load plugins
load mpi
builtins='weft 0,tcp 0,udp 0,shm 0'
good=$scratch/good
export FI_PROVIDER_PATH=$good

setup_file() {
	if command -v fi_info >/dev/null && pkg-config --exists libfabric; then
		plugin toy "$good/libtoy-fi.so"
	else
		export SKIP_REASON="stock libfabric and its fi_info are not installed"
	fi
}

@test "a_plugin_is_listed_opened_and_cleaned_up" {
	FI_TOY_DEPTH=' 2k' FI_TOY_FAST=Yes offers_are "$builtins,toy 3"
	has "$output" '^offer toy 3 depth-2048-fast-1$'
	has "$(grep -E '^toy 3' <<<"$output" | paste -sd,)" '^toy 3 is loaded,toy 3 is cleaned up$'
	lacks "$output" '^weft:'
	offers_are 'toy 3' TOY
	FI_PROVIDER=' Toy, ' offers_are 'toy 3'
	FI_PROVIDER=^toy offers_are "$builtins"
	run -0 weft-run fi_info -l
	has "$(xargs <<<"$output")" 'toy: version: 3.0'
	run -0 weft-run fi_info -e -g FI_TOY
	has "$output" 'FI_TOY_DEPTH: '
	has "$output" 'How deep \(default: 0\)'
}

@test "nothing_is_loaded_for_builtin_providers" {
	FI_PROVIDER='tcp, SHM' LD_DEBUG=files offers_are 'tcp 0,shm 0'
	has "$(sed -n 's|.*calling init: .*/||p' <<<"$output" | grep -v '^ld-' | sort -u | xargs)" \
		'^libc.so.6 libfabric.so.1 libweft.so.0$'
	offers_are 'weft 0' weft
	lacks "$output" toy
	FI_PROVIDER=toy client 61 "$drop_in" tcp
	lacks "$output" 'not valid'
}

# Host names are set to come from a module that does not exist, which the loader is seen to seek.
@test "numeric_addresses_need_no_name_service" {
	local client=(unshare -m sh -c "mount --bind $scratch/nsswitch.conf /etc/nsswitch.conf &&
		LD_DEBUG=libs exec $scratch/client $drop_in \"\$@\"" sh)
	unshare -m true 2>/dev/null || skip "this user may not make a mount namespace"
	echo 'hosts: absent' >"$scratch/nsswitch.conf"
	program client
	for provider in weft tcp shm; do
		run -0 "${client[@]}" $provider 127.0.0.1
		lacks "$output" libnss_
	done
	run -61 "${client[@]}" tcp localhost
	has "$output" libnss_absent
}

@test "a_layer_takes_the_name_of_what_it_lies_over" {
	plugin layer "$scratch/layer/libveil-fi.so"
	export FI_PROVIDER_PATH=$scratch/layer
	offers_are "$builtins,tcp;ofi_veil 1"
	for name in 'tcp;ofi_veil' 'TCP;veil' ofi_veil; do
		offers_are 'tcp;ofi_veil 1' "$name"
		FI_PROVIDER=$name offers_are 'tcp;ofi_veil 1'
	done
	FI_PROVIDER=^ofi_veil offers_are "$builtins"
	client 61 "$drop_in" 'shm;ofi_veil'
}

# Each broken file is skipped with its reason, which a failed fi_getinfo repeats. The good plugin still loads.
@test "broken_files_are_skipped" {
	local bad=$scratch/bad name reason
	plugin toy "$bad/no-entry-fi.so" -Dfi_prov_ini=other
	plugin toy "$bad/no-device-fi.so" '-DAT_START=return NULL'
	plugin toy "$bad/no-getinfo-fi.so" '-DAT_START=toy.getinfo = NULL'
	plugin toy "$bad/no-name-fi.so" '-DAT_START=toy.name = NULL'
	plugin toy "$bad/no-symbol-fi.so" '-DAT_START=void absent(void); absent()'
	plugin toy "$bad/ancient-fi.so" '-DAPI=FI_VERSION(1, 0)'
	plugin toy "$bad/parted-fi.so" '-DNAME="a;b"'
	plugin toy "$bad/off-fi.so" '-DNAME="off_toy"'
	echo 'FABRIC_9.9 { global: fi_*; };' >"$scratch/later.map"
	gcc -shared -Wl,-soname,libfabric.so.1,--version-script="$scratch/later.map" -o "$scratch/later.so" \
		-x c - <<<'void fi_later(void) {}'
	gcc -shared -fPIC -o "$bad/later-fi.so" -x c - -x none "$scratch/later.so" \
		<<<'void fi_later(void); void fi_prov_ini(void) { fi_later(); }'
	head -c 5000 "$good/libtoy-fi.so" >"$bad/cut-fi.so"
	cp "$good/libtoy-fi.so" "$bad/foreign-fi.so"
	printf '\002\000' | dd of="$bad/foreign-fi.so" bs=1 seek=18 conv=notrunc status=none # SPARC
	: >"$bad/empty-fi.so"
	cp "$top/COPYING" "$bad/text-fi.so"
	mkfifo "$bad/pipe-fi.so"
	mkdir "$bad/folder-fi.so"
	ln -s nowhere "$bad/dangling-fi.so"
	cp "$top/COPYING" "$bad/ignored-fi.so.1"
	export FI_PROVIDER_PATH=":$bad::$scratch/absent:$top/COPYING:$good:$good/:"
	offers_are "$builtins,toy 3"
	lacks "$output" '^weft:'
	FI_LOG_LEVEL=warn client 61 "$drop_in" nothing
	lacks "$output" ignored-fi
	while read -r name reason; do
		has "$output" "no provider matches: \S*/$name: skipped: .*$reason"
	done <<-END
		no-entry-fi.so no fi_prov_ini
		no-device-fi.so gave no provider
		no-getinfo-fi.so lacks a name, getinfo or fabric
		no-name-fi.so lacks a name, getinfo or fabric
		no-symbol-fi.so undefined symbol: absent
		ancient-fi.so older than 1.3
		parted-fi.so name is not one that can be listed
		off-fi.so name is not one that can be listed
		later-fi.so FABRIC_9.9. not found
		cut-fi.so cut short
		foreign-fi.so for another kind of processor
		empty-fi.so not a 64-bit shared library
		text-fi.so not a 64-bit shared library
		pipe-fi.so not a 64-bit shared library
		folder-fi.so not a 64-bit shared library
		dangling-fi.so No such file
		absent cannot be listed: No such file
		COPYING cannot be listed: Not a directory
		libtoy-fi.so loaded already
	END
}

@test "a_plugin_in_trouble_harms_no_other" {
	export FI_PROVIDER_PATH=$scratch/trouble
	plugin toy "$FI_PROVIDER_PATH/a-fi.so" '-DNAME="failing"' -DANSWER=-FI_ENOMEM
	plugin toy "$FI_PROVIDER_PATH/b-fi.so" '-DNAME="dated"' '-DAPI=FI_VERSION(1, 9)'
	plugin toy "$FI_PROVIDER_PATH/c-fi.so" '-DNAME="nosy"' \
		'-DAT_START=struct fi_info *all; if (fi_getinfo(API, 0, 0, 0, 0, &all)) return NULL'
	offers_are "$builtins,nosy 3"
	FI_LOG_LEVEL=warn client 61 "$drop_in" failing,dated
	has "$output" 'failing: \S+/a-fi.so answered "Cannot allocate memory"'
	has "$output" 'dated: API: wanted 1.17, offered 1.9'
}

@test "a_name_goes_to_one_provider" {
	local newer=$scratch/newer rival=$scratch/rival
	plugin toy "$newer/libtoy-fi.so" -DMAJOR=4
	plugin toy "$rival/libtcp-fi.so" '-DNAME="TCP"'
	FI_PROVIDER_PATH=$good:$newer offers_are 'toy 4' toy
	FI_PROVIDER_PATH=$newer:$good offers_are 'toy 4' toy
	has "$(grep -c 'is cleaned up' <<<"$output")" '^2$'
	FI_PROVIDER_PATH=@$good:$newer offers_are 'toy 3' toy
	FI_PROVIDER_PATH=$newer:$good:+$good/libtoy-fi.so offers_are 'toy 3' toy
	FI_PROVIDER_PATH=@$newer:+$good/libtoy-fi.so offers_are 'toy 3' toy
	FI_LOG_LEVEL=warn FI_PROVIDER_PATH=$rival offers_are "$builtins"
	has "$output" 'libtcp-fi.so is skipped: the name tcp belongs to a built-in provider'
	FI_PROVIDER_PATH=@$rival offers_are 'TCP 3' tcp
	FI_PROVIDER_PATH=+$rival/libtcp-fi.so offers_are 'weft 0,udp 0,shm 0,TCP 3'
}

@test "the_default_directory_is_beside_the_library" {
	drop_in=$scratch/moved/lib/weft/libfabric.so.1
	mkdir "$scratch/moved"
	cp -a "$prefix/lib" "$scratch/moved"
	cp "$good/libtoy-fi.so" "$scratch/moved/lib/libfabric"
	plugin toy "$scratch/one/libone-fi.so" '-DNAME="one"'
	export LD_LIBRARY_PATH=$scratch/moved/lib
	FI_LOG_LEVEL=warn FI_PROVIDER_PATH='' offers_are "$builtins,toy 3"
	lacks "$output" skipped
	FI_PROVIDER_PATH=@ offers_are "$builtins,toy 3"
	FI_PROVIDER_PATH=@+$scratch/one/libone-fi.so offers_are "$builtins,one 3,toy 3"
	FI_PROVIDER_PATH=$scratch/one offers_are "$builtins,one 3"
}

@test "the_log_settings_reach_a_plugin" {
	export FI_LOG_LEVEL=INFO
	offers_are 'toy 3' toy
	has "$output" '^weft:[0-9]+:toy:fabric:<info> opened playground$'
	has "$output" 'nag 0'
	lacks "$output" 'nag 1'
	FI_LOG_INTERVAL=0 FI_LOG_PROV='shm, Toy,' FI_LOG_SUBSYS=Fabric offers_are 'toy 3' toy
	has "$output" 'nag 2'
	FI_LOG_PROV=^toy offers_are 'toy 3' toy
	lacks "$output" 'opened|nag'
	FI_LOG_SUBSYS=^fabric offers_are 'toy 3' toy
	lacks "$output" 'opened|nag'
}

@test "the_log_goes_to_its_location" {
	local logs=$scratch/logs
	mkdir -p "$logs/each"
	umask 022
	FI_LOG_LOCATION=$logs/unused offers_are 'toy 3' toy
	export FI_LOG_LEVEL=info
	for _ in 1 2; do
		FI_LOG_LOCATION=$logs/all FI_LOG_LOCATION_MODE=640 offers_are 'toy 3' toy
		lacks "$output" '^weft:'
		FI_LOG_LOCATION=$logs/each offers_are 'toy 3' toy
	done
	has "$(grep opened "$logs/all" | sort -u | wc -l)" '^2$'
	has "$(cd "$logs" && find . -type f -printf '%p %m\n' | sort | xargs)" '^./all 640( ./each/ofi_[0-9]+.log 600){2}$'
	has "$(FI_LOG_LOCATION=STDOUT "$scratch/client" "$drop_in" toy 2>/dev/null)" 'opened playground'
	FI_LOG_LOCATION=$logs/no/such offers_are 'toy 3' toy
	has "$(grep -c 'FI_LOG_LOCATION=.*No such file.*using stderr' <<<"$output")" '^1$'
	has "$output" 'opened playground'
	FI_LOG_LOCATION=$logs/odd FI_LOG_LOCATION_MODE=rw offers_are 'toy 3' toy
	has "$(stat -c %a "$logs/odd") $(grep MODE "$logs/odd")" '^600 .*"rw" is not valid'
}

@test "open_mpi_is_steered_for_any_provider" {
	local list=OMPI_MCA_opal_common_ofi_provider
	plugin toy "$scratch/far/libfar-fi.so" '-DNAME="far"' '-DCAPS=(FI_MSG | FI_REMOTE_COMM)'
	export FI_PROVIDER_PATH=$good:$scratch/far
	for name in far 'udp;ofi_rxd' 'tcp;ofi_rxm' ofi_mrail; do
		run -0 weft-run -p shm weft-run -p "$name" env
		has "$output" "^${list}_exclude="
		lacks "$output" "^${list}_include=|is loaded|NOLOCAL="
	done
	run -0 weft-run -p toy env
	has "$output" '^MPIR_CVAR_NOLOCAL=1$'
	run -0 weft-run -p toy sh -c "eval \"\$(weft-run -p weft --print)\"; env"
	has "$output" "^${list}_include=weft$"
	lacks "$output" "^${list}_exclude=|NOLOCAL="
}

# Open MPI leaves out whatever starts with tcp, unless it is told otherwise.
a_layer_carries_a_job() { # MPI
	use_mpi "$1"
	plugin layer "$scratch/layer/libveil-fi.so"
	FI_PROVIDER_PATH=$scratch/layer run_suite ofi_veil 2 messages/wildcards_hear_every_rank transfers/fence
	require_proof tcp 2
}
@test "a_layer_carries_a_job openmpi4" { call_title; }
@test "a_layer_carries_a_job openmpi5" { call_title; }
@test "a_layer_carries_a_job mpich" { call_title; }
