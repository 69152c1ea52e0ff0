#!/usr/bin/env bats
# The manual, held against the product.
load common

man=$prefix/share/man

python_check() { # NAME ARGUMENT...
	needs python3
	timeout 60 python3 -B "$top/test/manual/$1.py" "${@:2}"
}

needs_man_pages() {
	[[ $WEFT_TEST_MAN_PAGES == yes ]] || skip "there are no man pages: lowdown is not installed"
}

options_in() {
	grep -oE -- '(^| )--?[A-Za-z][a-z_-]*' | tr -d ' ' | sort
}

has_help_a_version_and_a_page() { # TOOL
	run -0 "$1" --version
	has "$output" "^$1 [0-9]"
	run -0 "$1" --help
	has "$output" "^Usage: $1"
	needs_man_pages
	[[ -s $man/man1/$1.1 ]] || fail "it has no man page"
	diff <(grep -oE -- '^ +(-[A-Za-z], )?--[a-z_-]+' <<<"$output" | options_in) \
		<(sed -n '/^## Options/,/^## /s/^| \(.-[^|]*\)|.*/\1/p' "$top/docs/$1.md" | tr -d '`' | options_in)
}
@test "has_help_a_version_and_a_page weft-check" { call_title; }
@test "has_help_a_version_and_a_page weft-info" { call_title; }
@test "has_help_a_version_and_a_page weft-perf" { call_title; }
@test "has_help_a_version_and_a_page weft-run" { call_title; }
@test "has_help_a_version_and_a_page weft-top" { call_title; }

@test "every_tool_is_among_those" {
	diff <(ls "$prefix/bin") <(sed -n 's/^@test "has_help_a_version_and_a_page \(.*\)".*/\1/p' "$BATS_TEST_FILENAME")
}

@test "each_provider_has_a_page" {
	needs_man_pages
	run -0 weft-info -l
	has "$output" '^weft:'
	while read -r name; do
		[[ -s $man/man7/weft-${name#ofi_}.7 || -s $man/man7/$name.7 ]] || fail "$name has no man page"
	done < <(sed -n 's/^\([a-z].*\):$/\1/p' <<<"$output")
}

@test "pages_render_whole_and_without_warnings" {
	needs groff
	needs_man_pages
	python_check rendered "$top/docs" "$man"/man?/weft*
}

@test "each_construct_becomes_roff" {
	needs lowdown groff
	"$top/man/make-page" "$top/test/manual/sample.md" weft-sample.7 1 man/weft-sample.7 man/weft-run.1 |
		groff -man -ww -Tascii -P-cbou | diff -B "$top/test/manual/sample.txt" -
}

@test "links_lead_somewhere" {
	python_check links "$top"/{README,CHANGELOG}.md "$top"/docs/*.md
}

@test "settings_and_defaults_are_the_librarys" {
	local pages=("$top/docs/settings.md")
	needs python3
	[[ ! -e $prefix/lib/weft/providers/libgni-fi.so ]] || pages+=("$top/docs/weft-gni.md")
	weft-info -e --json | python_check settings "${pages[@]}"
}

@test "attributes_are_the_providers" {
	needs fi_info
	python_check attributes "$top/docs/providers.md"
}

@test "the_example_of_weft_info_is_real" {
	run -1 weft-info -t FI_EP_DGRAM -c FI_TAGGED
	diff - <(sed -n '/^\$ weft-info -t FI_EP_DGRAM -c FI_TAGGED/,/^```/p' "$top/docs/weft-info.md" | sed '1d;$d') <<<"$output"
}

# A message that takes an MPI job or another version to provoke is looked for in the libraries.
@test "quoted_messages_are_real" {
	unshare -in true 2>/dev/null || skip "this user may not make a network namespace"
	gcc -shared -o "$scratch/libempty-fi.so" -x c /dev/null
	gcc -shared -o "$scratch/libneedy-fi.so" -x c /dev/null -L"$scratch" -Wl,--no-as-needed -lempty-fi
	{
		weft-info -p shm -c remote_comm
		FI_PROVIDER_PATH=$scratch FI_WEFT_STAT=1 weft-info -c hmem
		FI_PROVIDER=verbs weft-info
		FI_TCP_IFACE=ib9 weft-info
		env -u FI_TCP_IFACE unshare -in sh -c 'weft-info -p tcp; ip link set lo up; weft-info -p tcp -n 10.0.0.1
			FI_LOG_LEVEL=warn FI_TCP_PORT_LOW_RANGE=7000 FI_TCP_PORT_HIGH_RANGE=7000 \
				timeout 20 weft-run weft-perf -p tcp -s 8 -t 1 latency'
		env -u LD_LIBRARY_PATH weft-info --doctor
		strings "$prefix"/lib/{libweft.so.0,weft/libfabric.so.1}
	} >"$scratch/said" 2>&1 || true
	python_check messages "$top/docs/troubleshooting.md" <"$scratch/said"
}
