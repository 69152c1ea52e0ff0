/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TLS module, which alone links OpenSSL. A session turns bytes in memory into other bytes in
 * memory, and never sees a socket. One thread at a time may use a session.
 */
#ifndef WEFT_TCP_TLS_H
#define WEFT_TCP_TLS_H

#include <sys/types.h>
#include <sys/uio.h>

#include <weft/log.h>

/* The number changes with any layout here, so that a module of another build is not found. */
#define TLS_ENTRY "weft_tls_start_1"
#define TLS_RECORD_MAX ((size_t)16384) /* Of a record's data. */
#define TLS_OVERHEAD_MAX ((size_t)64)  /* What tls_ops.seal adds to that, with any key update. */

struct tls_session;

/* A call takes its input from the front of @in, and appends its output to @out. */
struct tls_buffers {
	const uint8_t *in;
	size_t in_len;
	uint8_t *out;
	size_t out_len, out_max;
};

enum tls_outcome { TLS_DONE, TLS_NEEDS_INPUT, TLS_OTHER_KEY, TLS_FAILED };

struct tls_ops {
	const char *(*version)(void);
	/* The session keeps no pointer to @job_key. Return NULL on failure. */
	struct tls_session *(*open)(bool initiates, struct iovec job_key);
	void (*close)(struct tls_session *session);
	/* Go on with the handshake. It is done only if the peer has proved the key. */
	enum tls_outcome (*shake_hands)(struct tls_session *session, struct tls_buffers *buffers);
	/* Make one record of at most TLS_RECORD_MAX bytes. Return whether that worked. */
	bool (*seal)(struct tls_session *session, struct tls_buffers *buffers, const void *bytes,
		     size_t len);
	/*
	 * Return up to @len bytes of a record that has been authenticated, or -1 for one that
	 * fails. After 0 all input is used up, and the session holds nothing that could be read.
	 */
	ssize_t (*unseal)(struct tls_session *session, struct tls_buffers *buffers, void *bytes,
			  size_t len);
};

/* The type of TLS_ENTRY. Any thread may call it, again and again. Return NULL on failure. */
typedef const struct tls_ops *tls_start(void);

#define TLS_FAULT_MAX 512

/* module.c, in the library: load the module for good. Return NULL, with the reason in @fault. */
const struct tls_ops *tls_load(char fault[TLS_FAULT_MAX]);

#endif
