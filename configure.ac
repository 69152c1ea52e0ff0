m4_define([weft_major], [0])
m4_define([weft_minor], [1])
AC_PREREQ([2.69])
AC_INIT([Weft], [weft_major.weft_minor.0], [], [weft])
AC_CONFIG_SRCDIR([util/queue/cq.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])

# The installed headers would be the source's own, which make uninstall would then delete.
AS_IF([test "$prefix" -ef "$srcdir" || eval test "\"$includedir\"" -ef '"$srcdir/include"'],
  [AC_MSG_ERROR([Weft cannot be installed into its own source tree: give another directory, as in --prefix=\$HOME/.local/weft])])

AM_INIT_AUTOMAKE([1.15 foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT([disable-static pic-only])
AC_DEFINE([WEFT_VERSION_MAJOR], [weft_major], [The first part of the version.])
AC_DEFINE([WEFT_VERSION_MINOR], [weft_minor], [The second part of the version.])

AC_CHECK_HEADER([sys/epoll.h], [], [AC_MSG_ERROR([Weft runs on Linux only])])
AC_CHECK_SIZEOF([size_t])
AS_IF([test "$ac_cv_sizeof_size_t" != 8], [AC_MSG_ERROR([Weft needs a 64-bit target])])
# Before glibc 2.34 these parts of libc were libraries of their own.
AC_SEARCH_LIBS([pthread_cond_clockwait], [pthread], [], [AC_MSG_ERROR([Weft needs glibc 2.30 or later])])
AC_SEARCH_LIBS([dlopen], [dl])

AC_ARG_WITH([ofi-headers],
  [AS_HELP_STRING([--with-ofi-headers=DIR],
    [take the OFI headers from DIR/rdma or DIR/include/rdma])])
AS_CASE([$with_ofi_headers],
  [no], [AC_MSG_ERROR([the OFI headers are required])],
  [''|yes], [ofi_place="the compiler's search path"],
  [ofi_place=
   for dir in "$with_ofi_headers" "$with_ofi_headers/include"; do
     AS_IF([test -f "$dir/rdma/fabric.h"], [ofi_place=`cd "$dir" && pwd`])
   done
   AS_IF([test -z "$ofi_place"], [AC_MSG_ERROR([there is no rdma/fabric.h under $with_ofi_headers])])
   OFI_CPPFLAGS="-isystem $ofi_place"])
AC_SUBST([OFI_CPPFLAGS])
user_cppflags=$CPPFLAGS
CPPFLAGS="$OFI_CPPFLAGS $CPPFLAGS"
AC_CHECK_HEADERS([rdma/fabric.h rdma/providers/fi_log.h], [],
  [AC_MSG_ERROR([the OFI headers are missing: install libfabric-dev, or use --with-ofi-headers=DIR])])
AC_COMPUTE_INT([ofi_major], [FI_MAJOR_VERSION], [#include <rdma/fabric.h>])
AC_COMPUTE_INT([ofi_minor], [FI_MINOR_VERSION], [#include <rdma/fabric.h>])
AS_IF([test "$ofi_major" = 1 && test "$ofi_minor" -lt 17],
  [AC_MSG_ERROR([the OFI headers are version $ofi_major.$ofi_minor; Weft needs 1.17 or later])])
CPPFLAGS=$user_cppflags

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARN_CFLAGS="-Wall -Wextra -Wno-unused-parameter -Wshadow -Wconversion -Wvla -Wundef -Wformat=2"
WARN_CFLAGS="$WARN_CFLAGS -Wno-format-nonliteral -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_CHECK_HEADER([sys/sdt.h], [probes=yes], [probes="no: sys/sdt.h was not found (systemtap-sdt-dev)"])

AC_CHECK_LIB([cmocka], [_cmocka_run_group_tests],
  [AC_CHECK_HEADER([cmocka.h], [have_cmocka=yes], [], [
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AS_IF([test "$have_cmocka" = yes], [unit_tests="yes, by make check"],
  [unit_tests="no: cmocka was not found (libcmocka-dev)"])

# make check picks its tests by the kind of build.
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AS_CASE(["$CC $CFLAGS"],
  [*-fsanitize=*address*], [TEST_KIND=address],
  [*-fsanitize=*thread*], [TEST_KIND=thread],
  [*--coverage*], [TEST_KIND=coverage],
  [TEST_KIND=plain])
AC_SUBST([TEST_KIND])
AM_CONDITIONAL([TEST_KIND_ADDRESS], [test $TEST_KIND = address])
AM_CONDITIONAL([TEST_KIND_THREAD], [test $TEST_KIND = thread])
AM_CONDITIONAL([TEST_KIND_COVERAGE], [test $TEST_KIND = coverage])
AM_CONDITIONAL([TEST_KIND_PLAIN], [test $TEST_KIND = plain])

AC_ARG_VAR([LOWDOWN], [the lowdown that makes the man pages from docs/, or "no"])
AC_CHECK_PROG([LOWDOWN], [lowdown], [lowdown], [no])
AS_IF([test "$LOWDOWN" != no || test -f "$srcdir/man/weft.7"], [MAN_PAGES=yes],
  [MAN_PAGES="no: install lowdown to make them, or build from a release tarball, which has them"])
AC_SUBST([MAN_PAGES])
AM_CONDITIONAL([HAVE_LOWDOWN], [test "$LOWDOWN" != no])
AM_CONDITIONAL([HAVE_MAN_PAGES], [test "$MAN_PAGES" = yes])

AC_ARG_WITH([verbs],
  [AS_HELP_STRING([--with-verbs], [insist on the verbs provider; --without-verbs leaves it out])])
AS_IF([test "$with_verbs" != no],
  [AC_CHECK_HEADER([rdma/rdma_cma.h],
    [AC_CHECK_LIB([rdmacm], [rdma_establish], [have_verbs=yes], [], [-libverbs])])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])
AS_IF([test "$have_verbs" = yes], [verbs="yes, as weft/providers/libverbs-fi.so"],
  [test "$with_verbs" = no], [verbs=no],
  [test -n "$with_verbs"],
  [AC_MSG_ERROR([verbs needs libibverbs and librdmacm (libibverbs-dev, librdmacm-dev)])],
  [verbs="no: libibverbs and librdmacm were not found (libibverbs-dev, librdmacm-dev)"])

AC_ARG_WITH([openssl],
  [AS_HELP_STRING([--with-openssl], [insist on the TLS module; --without-openssl leaves it out])])
AS_IF([test "$with_openssl" != no],
  [AC_CHECK_HEADER([openssl/core_names.h],
    [AC_CHECK_LIB([ssl], [SSL_CTX_new_ex], [have_openssl=yes], [], [-lcrypto])])])
AM_CONDITIONAL([HAVE_OPENSSL], [test "$have_openssl" = yes])
AS_IF([test "$have_openssl" = yes], [encryption="yes, as weft/libweft-tls.so"],
  [test "$with_openssl" = no], [encryption=no],
  [test -n "$with_openssl"], [AC_MSG_ERROR([encryption needs OpenSSL 3.0 or later (libssl-dev)])],
  [encryption="no: OpenSSL 3.0 or later was not found (libssl-dev)"])

AC_ARG_ENABLE([gni],
  [AS_HELP_STRING([--enable-gni@<:@=model@:>@],
    [build the gni provider: on Cray's uGNI, or on Weft's model of Aries, which is then installed])])
AS_CASE([$enable_gni],
  [''|no], [gni=no],
  [model], [gni="on a model of Aries, as weft/providers/libgni-fi.so"
   GNI_CFLAGS='-I$(srcdir)/test/aries/include'],
  [yes], [gni="yes, as weft/providers/libgni-fi.so"
   AC_CHECK_TOOL([PKG_CONFIG], [pkg-config], [false])
   AS_IF([GNI_CFLAGS=`$PKG_CONFIG --cflags cray-gni-headers cray-ugni` &&
     GNI_LIBS=`$PKG_CONFIG --libs cray-ugni`], [],
     [AC_MSG_ERROR([gni needs pkg-config's cray-ugni and cray-gni-headers; --enable-gni=model needs neither])])],
  [AC_MSG_ERROR([--enable-gni takes yes, no or model, not $enable_gni])])
AS_IF([test "$enable_gni" = yes], [lists_gni=1], [lists_gni=0])
AC_DEFINE_UNQUOTED([WEFT_LISTS_GNI], [$lists_gni], [Whether gni is offered without being named.])
AC_SUBST([GNI_CFLAGS])
AC_SUBST([GNI_LIBS])
AM_CONDITIONAL([HAVE_GNI], [test "$gni" != no])
AM_CONDITIONAL([HAVE_ARIES_MODEL], [test "$enable_gni" = model])

AC_CONFIG_FILES([Makefile weft.pc])
AC_OUTPUT

cat <<EOT

Weft $PACKAGE_VERSION
  prefix       $prefix
  compiler     $CC $CFLAGS
  OFI headers  $ofi_major.$ofi_minor, from $ofi_place
  libraries    libweft.so.0, the drop-in weft/libfabric.so.1, the plugin libfabric/libweft-fi.so
  providers    weft, shm, tcp, udp, ofi_rxm, ofi_rxd, ofi_mrail
  verbs        $verbs
  gni          $gni
  encryption   $encryption
  USDT probes  $probes
  tools        weft-run, weft-top, weft-info, weft-perf, weft-check
  man pages    $MAN_PAGES
  unit tests   $unit_tests
EOT
