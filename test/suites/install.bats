#!/usr/bin/env bats
# What make install leaves in the prefix.
load common

@test "files_have_their_names" {
	for file in lib/libweft.so.0 lib/pkgconfig/weft.pc include/weft/link.h lib/weft/libfabric.so.1 \
		bin/weft-run bin/weft-perf bin/weft-check; do
		[[ -e $prefix/$file ]] || fail "$file is missing"
	done
	lacks "$(ls "$prefix/lib")" libfabric.so
	lacks "$(find "$prefix" -name '*.la')" .
	has "$(readelf -d "$prefix/lib/weft/libfabric.so.1")" 'SONAME.*\[libfabric.so.1\]'
}

needed_by() {
	readelf -d "$prefix/$1" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p' | grep -v '^ld-linux' | xargs
}

@test "only_libc_is_linked" {
	has "$(needed_by lib/libweft.so.0)" '^libc.so.6$'
	has "$(needed_by lib/weft/libfabric.so.1)" '^libweft.so.0 libc.so.6$'
}

exported_by() {
	nm -D --defined-only "$prefix/$1" | awk '$2 != "A" { print $3 }'
}

@test "only_versioned_symbols_are_exported" {
	has "$(exported_by lib/libweft.so.0)" '^weft_core_getinfo@@WEFT_PRIVATE$'
	lacks "$(exported_by lib/libweft.so.0 | grep -vE '^weft_\w+@@WEFT_')" .
	lacks "$(exported_by lib/weft/libfabric.so.1 | grep -vE '^fi_\w+@@?FABRIC_1\.[0-9]$')" .
}

@test "the_library_never_ends_or_signals_its_host" {
	skip_under_coverage
	output=$(nm -D --undefined-only "$prefix/lib/libweft.so.0")
	has "$output" ' epoll_wait@'
	lacks "$output" ' (abort|_?exit|__assert_fail|signal|sigaction)@'
}

# An absolute run path would make the tests load a Weft that was installed earlier.
@test "the_staged_libraries_do_not_look_in_the_real_prefix" {
	output=$(find "$prefix/lib" -name '*.so*' -type f -exec readelf -d {} + | grep PATH)
	has "$output" ORIGIN
	lacks "$output" '[[:]/'
}

@test "clients_have_no_run_path" {
	for tool in weft-perf weft-check; do
		has "$(needed_by bin/$tool)" libfabric.so.1
		lacks "$(readelf -d "$prefix/bin/$tool")" 'RPATH|RUNPATH'
	done
}

@test "each_header_compiles_alone" {
	needs pkg-config g++
	read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags weft)
	for header in "$prefix"/include/weft/*.h; do
		gcc -Wall -Werror -fsyntax-only "${flags[@]}" -x c "$header"
		g++ -Wall -Werror -fsyntax-only "${flags[@]}" -x c++ "$header"
	done
}
