#!/usr/bin/env bats
# Weft as it reaches users: from a git URL and from the tarball. It tests what has been committed.
load common
load mpi
quick=(CFLAGS=-O0 --disable-dependency-tracking --cache-file="$scratch/cache")
MAKEFLAGS="-s -j$(nproc)"
export GIT_CONFIG_GLOBAL=${GIT_CONFIG_GLOBAL-${HOME-}/.gitconfig} # The user's safe.directory may name this checkout.
export CONFIG_SHELL=/bin/sh # Where that is dash, libtool takes half the time.
export MAKEFLAGS HOME=$scratch/home
mkdir -p "$HOME"

files_in() { # DIRECTORY
	(cd "$1" && find . ! -type d | sort)
}

runs_a_job() { # PREFIX
	needs fi_info
	prefix=$1 PATH=$1/bin:$PATH
	use_mpi openmpi4
	run_suite weft 2 messages/every_pair_and_self_at_once transfers/fence
	require_proof weft 2
	run -0 weft-run --plugin fi_info
	has "$output" '^provider: weft$'
}

readmes_commands() {
	# shellcheck disable=SC2016
	sed -n '/^To install it/,/^```$/p' "$top/README.md" | sed '1,/^```sh$/d; $d'
}

# The first call clones into ~/weft, where git puts it, and makes $scratch/weft.tar.gz from there.
enter_the_clone() {
	[[ -e $top/.git ]] || skip "this is not a git checkout"
	needs git autoreconf lowdown
	if [[ ! -e $HOME/weft/.git/has-tarball ]]; then
		rm -rf "$HOME/weft"
		git clone -q "file://$top" "$HOME/weft"
		cd "$HOME/weft"
		# The README's install, up to the build.
		has "$(readmes_commands)" ' && make install$'
		run -0 sh -ec "$(readmes_commands | sed -n 's/ && make install$//p')"
		run -0 make dist
		mv weft-*.tar.gz "$scratch/weft.tar.gz"
		touch .git/has-tarball
	fi
	cd "$HOME/weft"
}

@test "the_tarball_has_every_file" {
	enter_the_clone
	lacks "$(comm -23 <(git ls-files | sort) <(tar -tf "$scratch/weft.tar.gz" | cut -d/ -f2- | sort) |
		grep -vE '^\.(ci/|gitignore)')" .
}

@test "the_tarball_has_nothing_that_a_build_left" {
	enter_the_clone
	[[ -d test/layers/.deps ]] # configure has made it.
	lacks "$(tar -tf "$scratch/weft.tar.gz")" '/\.deps/'
}

@test "the_readme_runs_what_it_installs" {
	local chosen
	enter_the_clone
	chosen=$(sed -n 's/^prefix = //p' Makefile)
	[[ ! $chosen -ef . ]] || fail "the prefix is the checkout"
	has "$(eval "echo $(readmes_commands | tail -n 1)")" "^$chosen/bin/weft-run mpirun "
}

@test "the_checkout_is_refused_as_the_prefix" {
	local option
	enter_the_clone
	ln -s "$PWD" "$scratch/alias"
	cd "$BATS_TEST_TMPDIR"
	for option in --prefix="$HOME/weft" --prefix="$scratch/alias/" --includedir="$HOME/weft/include"; do
		run -1 "$HOME/weft/configure" "$option"
		has "$output" 'cannot be installed into its own source tree'
	done
}

# One test of each kind shows that make check works in the tarball, whose source is read-only here.
# bats test_tags=slow
@test "distcheck_passes" {
	enter_the_clone
	run -0 env -u WEFT_TEST_ALL make distcheck DISTCHECK_CONFIGURE_FLAGS="${quick[*]}" \
		TESTS="test/unit/test_cq test/conformance/shm-rdm.check test/suites/install.bats test/suites/manual.bats"
	rm weft-*.tar.gz
}

# bats test_tags=slow
@test "the_readmes_commands_work_as_written" {
	local chosen
	enter_the_clone
	use_mpi openmpi4
	printf '#!/bin/sh\nexec %q transfers/fence\n' "$suite" >app
	chmod +x app
	OMPI_MCA_rmaps_base_oversubscribe=1 run -0 sh -ec "$(readmes_commands)"
	chosen=$(sed -n 's/^prefix = //p' Makefile)
	has "$output" "^rank 1 .* on $chosen/lib/weft/libfabric"
	lacks "$(git status --short | grep -v ' app$')" .
	cd /
	rm -rf "$HOME/weft"
	runs_a_job "$chosen"
}

# The tarball is built as on a host that has no lowdown.
@test "the_tarball_stages_installs_and_uninstalls" {
	local home=$scratch/from-tarball stage=$scratch/stage
	enter_the_clone
	mkdir -p "$scratch/source" "$scratch/build"
	tar -xf "$scratch/weft.tar.gz" -C "$scratch/source" --strip-components 1
	cd "$scratch/build"
	run -0 ../source/configure --prefix="$home" "${quick[@]}" --cache-file=/dev/null LOWDOWN=no
	run -0 make install DESTDIR="$stage"
	[[ ! -e $home ]] || fail "DESTDIR was ignored"
	lacks "$(files_in "$stage" | grep -vF ".$home/")" .
	has "$(files_in "$stage")" '/lib/libfabric/libweft-fi.so$'
	has "$(files_in "$stage")" '/man1/weft-run.1$'
	lacks "$(files_in "$stage")" '\.la$'
	lacks "$(find "$stage" -type f -executable -exec readelf -d {} + | grep PATH)" "$stage|$scratch/build"
	run -0 make uninstall DESTDIR="$stage"
	lacks "$(files_in "$stage"; find "$stage" -name weft -o -name libfabric)" .
	run -0 make install
	cd /
	rm -rf "$scratch/source" "$scratch/build"
	runs_a_job "$home"
}
