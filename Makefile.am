ACLOCAL_AMFLAGS = -I build-aux
AM_CPPFLAGS = -include config.h -I$(srcdir)/include -I$(srcdir) $(OFI_CPPFLAGS)
AM_CFLAGS = -std=gnu11 -fvisibility=hidden -fno-semantic-interposition -fno-plt $(WARN_CFLAGS)

pkginclude_HEADERS = \
	include/weft/av.h include/weft/base.h include/weft/cache.h include/weft/cq.h include/weft/ep.h \
	include/weft/chooser.h include/weft/conn.h include/weft/ids.h include/weft/iov.h include/weft/layer.h \
	include/weft/link.h include/weft/list.h include/weft/log.h include/weft/mailbox.h \
	include/weft/loop.h include/weft/net.h include/weft/plugin.h \
	include/weft/provider.h include/weft/segment.h include/weft/setting.h include/weft/stats.h \
	include/weft/datagram.h include/weft/descriptor.h include/weft/options.h include/weft/verbs.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = weft.pc

EXTRA_DIST = .clang-format .clang-tidy autogen.sh dev README.md CHANGELOG.md docs

# A folder in EXTRA_DIST is shipped whole, along with whatever the build has left in it.
dist-hook:
	chmod -R u+w "$(distdir)"
	find "$(distdir)/test" \( -name .deps -o -name .libs -o -name .dirstamp -o -name __pycache__ \
		-o -name '*.o' -o -name '*.lo' -o -name '*.log' -o -name '*.trs' \) -prune -exec rm -rf {} +
	cd "$(distdir)" && rm -f $(check_PROGRAMS)

# All of libweft, as objects, so that the unit tests can reach what it does not export.
noinst_LTLIBRARIES = libinner.la
libinner_la_SOURCES =
bin_PROGRAMS =

# A provider that needs more than libc is a module, so that only those who use it need its libraries.
moduleexecdir = $(pkglibdir)/providers
moduleexec_LTLIBRARIES =
module_ldflags = -module -avoid-version -Wl,--no-undefined -Wl,-z,nodelete \
	-Wl,-rpath,'$$ORIGIN/../..'

include util/Makefile.include
include src/Makefile.include
include prov/gni/Makefile.include
include prov/mrail/Makefile.include
include prov/rxd/Makefile.include
include prov/rxm/Makefile.include
include prov/shm/Makefile.include
include prov/tcp/Makefile.include
include prov/udp/Makefile.include
include prov/verbs/Makefile.include
include prov/weft/Makefile.include
include test/Makefile.include
include test/aries/Makefile.include
include test/fuzz/Makefile.include
include man/Makefile.include
include test/harness/Makefile.include
