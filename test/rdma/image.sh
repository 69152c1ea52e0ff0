# shellcheck shell=bash disable=SC2154
# For vm: make what the guest needs, once, in the cache. Packages are unpacked, never installed.

once() { # PATH MAKER: the maker fills PATH.part, which then becomes PATH
	[[ ! -e $1 ]] || return 0
	{
		flock 9
		[[ ! -e $1 ]] || return 0
		rm -rf "$1.part"
		"$2" "$1.part"
		mv "$1.part" "$1"
	} 9>"$1.lock"
}

fetch() { # DIRECTORY PACKAGE...: from the mirror that apt uses
	local package
	[[ ! $offline ]] || lack "the guest's kernel has not been fetched: run test/rdma/vm --driver $driver"
	need apt-get apt >/dev/null
	say "fetching ${*:2}"
	(cd "$tmp" && timeout 300 apt-get -qq download "${@:2}" 2>apt.out) ||
		lack "apt could not fetch ${*:2}: $(tail -n 1 "$tmp/apt.out")"
	for package in "$tmp"/*.deb; do
		dpkg-deb -x "$package" "$1"
		rm "$package"
	done
}

fetch_kernel() { # DIRECTORY
	local package
	package=$(apt-cache depends "$kernel" 2>/dev/null | awk '/Depends: linux-image/ { print $2 }') || true
	fetch "$1" "${package:-$kernel}"
}

unpack_module() { # NAME FILE: fails if the kernel has none
	local source
	source=$(find "$modules/" -name "${1//_/[-_]}.ko*" -print -quit)
	case $source in
	'') return 1 ;;
	*.xz) xz -dc "$source" ;;
	*) zstd -qdcf <"$source" ;;
	esac >"$2"
}

# Debian leaves this module out, so it is compiled from Debian's source of the same kernel.
make_siw() { # FILE
	local version=${release%-amd64} source=linux-source-${release%.*}
	local headers=$tmp/src/usr/src/linux-headers-$version
	! unpack_module siw "$1" || return 0
	need make make >/dev/null
	need gcc gcc >/dev/null
	fetch "$tmp/src" "$source" "linux-headers-$version"-{amd64,common} "linux-kbuild-$version"
	tar -C "$tmp" -xf "$tmp/src/usr/src/$source.tar.xz" --strip-components=4 \
		"$source/drivers/infiniband/sw/siw"
	env -i PATH="$PATH" make -sj"$(nproc)" -C "$headers-common" O="$headers-amd64" M="$tmp/siw" \
		CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2 || die "siw did not compile"
	cp "$tmp/siw/siw.ko" "$1"
}

add_module() { # NAME: to the initial file system, after those that it needs
	local file=$tmp/fs/mod/$1.ko other
	[[ ! -e $file ]] && ! grep -q "/${1//_/[-_]}.ko" "$modules/modules.builtin" || return 0
	unpack_module "$1" "$file" || lack "kernel $release has no module $1"
	for other in $(tr '\0' '\n' <"$file" | sed -n 's/^depends=//p' | tr ,- ' _'); do
		add_module "$other"
	done
	echo "$1" >>"$tmp/fs/mod/order"
}

make_initrd() {
	local busybox module
	busybox=$(need busybox busybox-static)
	! ldd "$busybox" &>/dev/null || lack "busybox is not static: install busybox-static"
	mkdir -p "$tmp"/fs/{bin,dev,host,job,mod,proc,scratch,sys}
	cp "$busybox" "$tmp/fs/bin/"
	cp "$here/init" "$tmp/fs/"
	for module in virtio_pci virtio_console 9pnet_virtio 9p overlay dummy crc32_generic \
		crc32c_generic libcrc32c rdma_ucm rdma_rxe; do
		add_module $module
	done
	(cd "$tmp/fs" && find . | "$busybox" cpio -o -H newc -R 0:0) >"$image/initrd" 2>/dev/null
}

boot_header() { # OFFSET SIZE: a number in the x86 boot header
	od -An -tu"$2" -j"$1" -N"$2" "$vmlinuz"
}

# Emulation would take seconds over this.
unpack_kernel() {
	dd if="$vmlinuz" of="$tmp/packed" iflag=skip_bytes,count_bytes bs=1M status=none \
		skip=$((($(boot_header 497 1) + 1) * 512 + $(boot_header 584 4))) \
		count=$(($(boot_header 588 4) - 4))
	zstd -qdc "$tmp/packed" >"$image/vmlinux" 2>/dev/null || xz -dc "$tmp/packed" >"$image/vmlinux"
}

# Boot once, and save the state for each run to resume. With several emulation threads, the kernel
# can crash as it patches its own code.
make_image() { # DIRECTORY
	local image=$1
	mkdir "$image"
	make_initrd
	unpack_kernel
	mkfifo "$tmp"/monitor.{in,out}
	start single 900 /dev/null /dev/null -monitor "pipe:$tmp/monitor"
	until grep -qs guest-ready "$log"; do
		kill -0 "$pid" 2>/dev/null || die "the guest did not boot: $(tail -n 30 "$log")"
		sleep 0.2
	done
	printf '%s\n' 'migrate_set_parameter max-bandwidth 10G' "migrate \"exec:cat >$tmp/state\"" quit \
		>"$tmp/monitor.in"
	wait "$pid" || die "the guest could not be saved"
	pid=''
	mv "$tmp/state" "$image/state"
}

# Set $image, and $siw if that is the driver.
make_guest() {
	local tree=$kernel vmlinuz release modules
	need xz xz-utils >/dev/null
	need zstd zstd >/dev/null
	[[ $kernel == /* ]] || { tree=$cache/$kernel && once "$tree" fetch_kernel; }
	vmlinuz=$(printf '%s\n' "$tree"/boot/vmlinuz-* | sort -V | tail -n 1)
	[[ -r $vmlinuz ]] || lack "cannot read $vmlinuz"
	release=${vmlinuz##*/vmlinuz-}
	modules=$tree/lib/modules/$release
	[[ -d $modules ]] || modules=$tree/usr/lib/modules/$release
	siw=$cache/siw-$release.ko
	[[ $driver != siw ]] || once "$siw" make_siw
	image=$cache/image-$({
		echo "$release $address $khz ${machine[*]}"
		stat -Lc %Y "$qemu"
		declare -f start make_initrd
		cat "$here/init"
	} | sha256sum | cut -c1-12)
	once "$image" make_image
}
