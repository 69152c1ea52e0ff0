#!/usr/bin/env bats
# Modules: when they are loaded, where from, and why not. The kit's example stands in for verbs, in
# a copy of the prefix, and a directory for the RDMA device.
load common
moved=$scratch/moved
modules=$moved/lib/weft/providers
export PATH=$moved/bin:$PATH LD_LIBRARY_PATH=$moved/lib SYSFS_PATH=$scratch/device

setup_file() {
	mkdir -p "$modules" "$scratch/device/class/infiniband_verbs/uverbs0" "$scratch/none/class/infiniband_verbs"
	cp -a "$prefix/bin" "$prefix/lib" "$moved"
	rm -f "$modules"/*
}

# Install the example as the module NAME, which prints "loaded NAME" when it is loaded.
module() { # NAME [LINKER-OPTION...]
	local file=$scratch/$1-$#.so
	[[ -e $file ]] || {
		echo "#include <stdio.h>
			#include <weft/setting.h>
			__attribute__((constructor)) static void tell(void) { dprintf(2, \"loaded $1%c\", 10); }
			static const struct weft_setting depth = { \"FI_${1^^}_DEPTH\", WEFT_SETTING_INT, 7, 0, 9, \"Any.\" };
			static const struct weft_setting *const settings[] = { &depth, NULL };"
		sed "s/\.name = \"unix_dgram\",/.name = \"$1\", .settings = settings,/" "$top/test/example/datagram.c"
	} | gcc -w -shared -fPIC -D_GNU_SOURCE -I"$prefix/include" -I"$top/test/example" -xc - \
		"$top/test/example/name.c" -L"$moved/lib" -lweft "${@:2}" -o "$file"
	cp "$file" "$modules/lib$1-fi.so"
}

@test "verbs_comes_after_weft_and_takes_layers" {
	module verbs
	run -0 weft-info -l
	has "$(xargs <<<"$output")" 'weft: version: [0-9.]+ verbs: version: [0-9.]+ tcp:'
	run -0 weft-info -p 'verbs;ofi_rxd'
	has "$output" '^provider: verbs;ofi_rxd$'
	run -0 env FI_PROVIDER=verbs weft-info
	lacks "$output" 'not valid'
	run -0 weft-run weft-check --require-weft -p verbs datagram/datagrams_arrive_whole
	has "$output" '^PASS verbs/dgram'
}

@test "it_is_loaded_only_when_wanted" {
	module verbs
	run -0 weft-info
	has "$output" '^loaded verbs'
	run -0 weft-info -p tcp
	lacks "$output" loaded
	run -0 env FI_PROVIDER=shm,tcp weft-info
	lacks "$output" loaded
	run -0 env FI_PROVIDER=^verbs FI_WEFT_LINKS=shm,tcp weft-info
	lacks "$output" loaded
}

@test "with_no_device_it_is_not_loaded" {
	needs fi_info
	module verbs
	for SYSFS_PATH in "$scratch/none" "$scratch/absent"; do
		run -0 env FI_LOG_LEVEL=warn weft-info
		lacks "$output" verbs
		run -1 weft-info -p verbs
		has "$output" '^    verbs: this host has no RDMA device'
		has "$output" '^    verbs;ofi_rxm: verbs: this host has no RDMA device'
		lacks "$output" loaded
		run -61 env FI_PROVIDER=verbs weft-run fi_info
		has "$output" 'FI_PROVIDER="verbs" .* one of weft, tcp, .*\(verbs: this host has no RDMA device\)'
	done
	has "$(weft-info --doctor 2>&1)" '^ok +verbs: this host has no RDMA device'
}

@test "a_module_that_was_not_built_is_named" {
	rm -f "$modules/libverbs-fi.so"
	run -1 weft-info -p verbs
	has "$output" "^    verbs: its module was not built: there is no $moved/.*/providers/libverbs-fi.so"
	has "$(weft-info --doctor 2>&1)" '^warning +verbs: this host has an RDMA device, but its module was not built'
}

@test "a_missing_library_is_named" {
	gcc -shared -xc /dev/null -o "$scratch/libabsent.so"
	module verbs -L"$scratch" -Wl,--no-as-needed -labsent
	run -1 weft-info -p verbs
	has "$output" '^    verbs: its module .* cannot be loaded: libabsent.so: cannot open'
	run -0 weft-info
}

@test "its_settings_are_listed_and_spelt" {
	module verbs
	run -0 weft-info -g FI_VERBS
	has "$(grep -c FI_VERBS_DEPTH <<<"$output") $(xargs <<<"$output")" '^1 .*default: 7'
	run -0 env FI_VERBS_DEPHT=1 weft-info -p verbs
	has "$output" 'FI_VERBS_DEPHT is not a setting, and is ignored: did you mean FI_VERBS_DEPTH'
	run -1 env FI_VERBS_DEPTH=10 weft-info -p verbs
	has "$output" 'verbs: FI_VERBS_DEPTH is not valid'
}

@test "any_other_is_listed_only_by_name" {
	module other
	run -0 weft-info
	lacks "$output" other
	run -0 env FI_PROVIDER=^tcp weft-info -l
	lacks "$output" other
	run -0 weft-info -p other
	has "$output" '^provider: other$'
	run -0 env FI_PROVIDER=other,tcp weft-info
	has "$output" '^provider: other$'
}

@test "a_plugin_has_the_name_only_if_the_module_cannot" {
	needs_stock_libfabric
	module verbs
	mkdir "$scratch/plugins"
	gcc -shared -fPIC -DNAME='"verbs"' "$top/test/plugins/toy.c" -o "$scratch/plugins/libtoy-fi.so" -lfabric
	export FI_PROVIDER_PATH=$scratch/plugins
	run -0 weft-run weft-info -l
	has "$output" 'the name verbs belongs to a built-in provider'
	run -0 env SYSFS_PATH="$scratch/none" weft-run weft-info -l
	has "$output" '^verbs:$'
	lacks "$output" 'loaded verbs|skipped'
}

@test "it_is_found_under_stock_libfabric" {
	needs_stock_libfabric
	module verbs
	mkdir "$scratch/finder"
	echo '#include <weft/plugin.h>
		static struct weft_provider copy;
		static void *find(void) { copy = *weft_provider_find("verbs"); copy.name = "found"; return &copy; }
		WEFT_PLUGIN(find())' |
		gcc -shared -fPIC -I"$prefix/include" -xc - -L"$moved/lib" -lweft -o "$scratch/finder/libfound-fi.so"
	run -0 env FI_PROVIDER_PATH="$scratch/finder" weft-check -p found datagram/datagrams_arrive_whole
	lacks "$output" '^library .*\(Weft'
	has "$output" '^PASS found/dgram'
}

@test "the_doctor_says_why_the_cache_is_off" {
	module verbs
	has "$(FI_MR_CACHE_MAX_COUNT=0 weft-info --doctor 2>&1)" '^warning +cache: the registration cache is off: FI_MR'
	echo '#include <errno.h>
		#include <unistd.h>
		#include "test/fabric/rig/filter.h"
		int main(int argc, char **argv) {
			return !filter_calls(SYS_userfaultfd, SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM) ||
			       execvp(argv[1], argv + 1);
		}' | gcc -I"$top" -xc - -o "$scratch/refusing"
	has "$("$scratch/refusing" weft-info --doctor 2>&1)" '^warning +cache: .* is off: userfaultfd is refused'
}
