#!/usr/bin/env bats
# The provider kit, as an outside author meets it: with the installed prefix and nothing else.
# $WEFT_TEST_ALL runs all of weft-check on the example link in the drop-in, in place of a sample.
load common
load mpi
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig FI_PROVIDER_PATH=$scratch/example
read -ra cflags < <(pkg-config --cflags weft)
read -ra libs < <(pkg-config --libs weft)
strict=(-Wall -Wextra -Wno-unused-parameter -Werror)
link_sample=('match/*' 'rma/*' 'stats/*' 'fault/death*' message/every_size_unexpected wait_object/cq_fd_wakes)
datagram_sample=('datagram/*' 'eq/*' 'sets/*' av/text_addresses_carry_messages 'wait_object/*_fd_wakes')
[[ ! ${WEFT_TEST_ALL-} ]] || link_sample=('*')

build_examples() { # DIRECTORY [SED-SCRIPT]
	[[ ! -e $1 ]] || return 0
	mkdir "$1"
	cp "$top"/test/example/{Makefile,*.[ch]} "$1"
	sed -i "${2-}" "$1"/*.c
	make -s -C "$1" CFLAGS="-O1 -g ${strict[*]} ${2:+-O0 -w}"
}

# Set $library to the folder of a libfabric.so.1, and $version to what weft-check says of it.
use_library() { # NAME
	case $1 in
	drop-in) library=$prefix/lib/weft version='\(Weft' ;;
	1.17) library='' version='version 1\.17' ;;
	2.6) library=$downloads/mpich/lib version='version 2\.6' ;;
	esac
	[[ $1 != 2.6 || -e $library/libfabric.so.1 ]] || skip "stock libfabric 2.6 is not installed"
	[[ $1 != 1.17 || $(pkg-config --modversion libfabric) == 1.17* ]] ||
		skip "the system's libfabric is not 1.17"
}

passes_weft_check() { # LIBRARY PROVIDER AT-LEAST PATTERN...
	use_library "$1"
	build_examples "$FI_PROVIDER_PATH"
	run -0 env LD_LIBRARY_PATH="$library" weft-check -p "$2" "${@:4}"
	has "$output" "^library .*$version"
	[[ $1 == drop-in ]] || lacks "$output" '^library .*\(Weft'
	lacks "$output" '^SKIP .*(does not (claim|offer)|needs FI_)'
	(($(grep -c "^PASS $2[ /]" <<<"$output") >= $3)) || fail "fewer than $3 cases passed: $output"
}

headers_compile_alone() { # COMPILER LANGUAGE STANDARD
	local header
	needs "$1"
	for header in "$prefix"/include/weft/*.h; do
		printf '#include <weft/%s>\n' "${header##*/}" "${header##*/}" >"$scratch/${header##*/}.in"
	done
	echo 'static struct weft_provider provider; WEFT_PLUGIN(&provider)' >>"$scratch/plugin.h.in"
	"$1" -x "$2" -std="$3" -pedantic "${strict[@]}" "${cflags[@]}" -fsyntax-only "$scratch"/*.h.in
}
@test "headers_compile_alone gcc c c11" { call_title; }
@test "headers_compile_alone g++ c++ c++11" { call_title; }

@test "what_is_exported_is_documented" {
	local header name exported
	exported=$(nm -D --defined-only "$prefix/lib/libweft.so" | sed -n 's/.* \(.*\)@@WEFT_0$/\1/p')
	has "$exported" '^weft_ep_attach$'
	for name in $exported $(sed -nE 's/^static .*(inline|INLINE) [^(]*\b(weft_\w+)\(.*/\2/p' "$prefix"/include/weft/*.h); do
		header=$(grep -l "\* $name() - " "$prefix"/include/weft/*.h) || fail "$name is not documented"
		grep -q 'Context: ' "$header" || fail "$header says nothing of locking"
	done
}

@test "built_in_providers_have_no_back_door" {
	local folder copy device
	for folder in "$top"/prov/*/; do
		device=()
		if [[ $folder == */verbs/ ]]; then
			[[ -e $prefix/lib/weft/providers/libverbs-fi.so ]] || continue
			device=(-lrdmacm -libverbs)
		elif [[ $folder == */tcp/ ]]; then
			device=(-lssl -lcrypto)
		elif [[ $folder == */gni/ ]]; then
			[[ -e $prefix/lib/weft/libaries-model.so ]] || continue
			device=(-I"$top/test/aries/include" "$prefix/lib/weft/libaries-model.so")
		fi
		copy=$scratch/alone-$(basename "$folder")
		mkdir -p "$copy/prov"
		cp -r "$folder" "$copy/prov"
		(cd "$copy" && gcc -D_GNU_SOURCE "${strict[@]}" -I. "${cflags[@]}" -shared -fPIC \
			-Wl,--no-undefined -o provider.so prov/*/*.c "${libs[@]}" "${device[@]}")
		output=$(nm -D --undefined-only "$copy/provider.so")
		has "$output" '@WEFT_0$'
		lacks "$(grep -v '@WEFT_0$' <<<"$output")" 'weft_|WEFT'
	done
}

@test "the_link_is_short" {
	(($(cat "$top"/test/example/{link.c,name.[ch]} | wc -l) <= 320))
}

the_datagram_provider_passes() { # LIBRARY
	if [[ $1 == drop-in ]]; then
		passes_weft_check "$1" unix_dgram 80 -x '*_sleeps'
	else
		passes_weft_check "$1" unix_dgram 20 "${datagram_sample[@]}"
	fi
}
@test "the_datagram_provider_passes drop-in" { call_title; }
@test "the_datagram_provider_passes 1.17" { call_title; }
@test "the_datagram_provider_passes 2.6" { call_title; }

the_link_passes() { # LIBRARY
	if [[ $1 == drop-in ]]; then
		passes_weft_check "$1" unix_link 20 "${link_sample[@]}"
	else
		passes_weft_check "$1" unix_link 8 'stats/*' 'fault/death*' message/every_size_unexpected
	fi
}
@test "the_link_passes drop-in" { call_title; }
@test "the_link_passes 1.17" { call_title; }
@test "the_link_passes 2.6" { call_title; }

carried_by_the_link() {
	at_least $((sent + put + 1)) 'unix_link.(sent.(tagged|untagged|write)|received.read).bytes'
}

the_link_carries_an_mpi_job() { # MPI
	use_mpi "$1"
	build_examples "$FI_PROVIDER_PATH"
	run_suite unix_link 2 messages/every_pair_and_self_at_once transfers/fence
	for_each_rank unix_link 2 carried_by_the_link
}
@test "the_link_carries_an_mpi_job openmpi4" { call_title; }
@test "the_link_carries_an_mpi_job mpich" { call_title; }

# One edit breaks each of the two examples.
a_faulty_provider_is_told_why() { # FAULT
	local -A edits=(
		[operation]='/\.send = /d; /\.write = /d'
		[claim]='s/MESSAGE_MAX);/& info->caps |= FI_TAGGED;/; /\.link = &/d'
		[format]='/\.normalize = /d'
	) causes=(
		[operation]='lacks its size, send|lacks its name, open'
		[claim]='weft_ep_ops lacks recv|a link: the provider has none'
		[format]='faulty: its address format lacks|faulty: its address format lacks'
	)
	local provider cause=${causes[$1]%|*} FI_PROVIDER_PATH=$scratch/$1
	build_examples "$FI_PROVIDER_PATH" "${edits[$1]}"
	for provider in unix_dgram unix_link; do
		run -1 env FI_LOG_LEVEL=warn weft-run weft-check -p $provider misuse/early_closes_change_nothing
		has "$output" "$cause"
		lacks "$output" 'Segmentation'
		cause=${causes[$1]#*|}
	done
}
@test "a_faulty_provider_is_told_why operation" { call_title; }
@test "a_faulty_provider_is_told_why claim" { call_title; }
@test "a_faulty_provider_is_told_why format" { call_title; }
