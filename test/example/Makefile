# Builds both examples wherever this folder is copied to. PKG_CONFIG_PATH must lead to weft.pc.
CFLAGS ?= -O2 -g -Wall
weft = $(shell pkg-config --cflags --libs weft) -Wl,-rpath,$(shell pkg-config --variable=libdir weft)
build = $(CC) $(CFLAGS) -D_GNU_SOURCE -shared -fPIC -fvisibility=hidden -Wl,--no-undefined

all: libunix_dgram-fi.so libunix_link-fi.so

libunix_dgram-fi.so: datagram.c name.c name.h
	$(build) -o $@ datagram.c name.c $(weft)

libunix_link-fi.so: link.c name.c name.h
	$(build) -o $@ link.c name.c $(weft)
