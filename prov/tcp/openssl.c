/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TLS module: TLS 1.3 with an external pre-shared key and X25519, by OpenSSL.
 *
 * The application may use OpenSSL too. So the module has a library context of its own, overrides
 * what a configuration file may have set, neither reads the application's errors from the thread's
 * queue nor leaves its own there, and does no I/O that could raise SIGPIPE.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>

#include "prov/tcp/tls.h"

#define SUITE "TLS_AES_128_GCM_SHA256"
#define SUITE_ID ((const unsigned char *)"\x13\x01")
#define IDENTITY "weft"
#define PSK_LABEL "Weft: the pre-shared key of TLS 1.3"
#define PSK_LEN 32
#define SECURITY_LEVEL 2
/* RFC 8446 allows AES-GCM about 2^24 records under one key, and OpenSSL does not count them. */
#define RECORDS_PER_KEY 65536

struct context {
	OSSL_LIB_CTX *library;
	SSL_CTX *ssl;
	BIO_METHOD *method;
};

struct tls_session {
	SSL *ssl;
	struct tls_buffers *buffers; /* Those of the call in progress. */
	uint32_t records;	     /* Sealed under the current key. */
	uint8_t psk[PSK_LEN];
};

static struct context *_Atomic the_context;
/*
 * An application that started OpenSSL first has it cleaned up at exit, perhaps before the last
 * sends. A session's records need nothing that is freed then, but all else does.
 */
static atomic_bool is_cleaned_up;

static int bio_read(BIO *bio, char *bytes, size_t len, size_t *got)
{
	struct tls_buffers *buffers = ((struct tls_session *)BIO_get_data(bio))->buffers;

	*got = weft_min(len, buffers->in_len);
	if (!*got) {
		BIO_set_retry_read(bio);
		return 0;
	}
	BIO_clear_retry_flags(bio);
	memcpy(bytes, buffers->in, *got);
	buffers->in += *got;
	buffers->in_len -= *got;
	return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t len, size_t *put)
{
	struct tls_buffers *buffers = ((struct tls_session *)BIO_get_data(bio))->buffers;

	BIO_clear_retry_flags(bio);
	if (!len || len > buffers->out_max - buffers->out_len)
		return 0;
	memcpy(buffers->out + buffers->out_len, bytes, len);
	buffers->out_len += len;
	*put = len;
	return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static int make_psk_session(SSL *ssl, SSL_SESSION **out)
{
	const struct tls_session *session = BIO_get_data(SSL_get_rbio(ssl));
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, SUITE_ID);

	*out = SSL_SESSION_new();
	if (*out && cipher && SSL_SESSION_set1_master_key(*out, session->psk, PSK_LEN) &&
	    SSL_SESSION_set_cipher(*out, cipher) &&
	    SSL_SESSION_set_protocol_version(*out, TLS1_3_VERSION))
		return 1;
	SSL_SESSION_free(*out);
	*out = NULL;
	return 0;
}

static int use_psk(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *len,
		   SSL_SESSION **out)
{
	*identity = (const unsigned char *)IDENTITY;
	*len = strlen(IDENTITY);
	return make_psk_session(ssl, out);
}

static int find_psk(SSL *ssl, const unsigned char *identity, size_t len, SSL_SESSION **out)
{
	return len == strlen(IDENTITY) && !memcmp(identity, IDENTITY, len) &&
	       make_psk_session(ssl, out);
}

static int refuse_certificate(X509_STORE_CTX *chain, void *arg)
{
	return 0;
}

static bool derive_psk(struct iovec job_key, uint8_t psk[PSK_LEN])
{
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)"SHA256", 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, job_key.iov_base,
						  job_key.iov_len),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (char *)PSK_LABEL,
						  strlen(PSK_LABEL)),
		OSSL_PARAM_construct_end(),
	};
	EVP_KDF *hkdf = EVP_KDF_fetch(the_context->library, "HKDF", NULL);
	EVP_KDF_CTX *derivation = hkdf ? EVP_KDF_CTX_new(hkdf) : NULL;
	bool derived = derivation && EVP_KDF_derive(derivation, psk, PSK_LEN, parameters) > 0;

	EVP_KDF_CTX_free(derivation);
	EVP_KDF_free(hkdf);
	return derived;
}

static void close_session(struct tls_session *session)
{
	if (!is_cleaned_up)
		SSL_free(session->ssl);
	explicit_bzero(session->psk, sizeof(session->psk));
	free(session);
}

static struct tls_session *open_session(bool initiates, struct iovec job_key)
{
	struct tls_session *session = is_cleaned_up ? NULL : calloc(1, sizeof(*session));
	BIO *bio = NULL;

	if (!session)
		return NULL;
	if (derive_psk(job_key, session->psk))
		session->ssl = SSL_new(the_context->ssl);
	if (session->ssl)
		bio = BIO_new_ex(the_context->library, the_context->method);
	if (!bio) {
		close_session(session);
		ERR_clear_error();
		return NULL;
	}
	BIO_set_data(bio, session);
	BIO_set_init(bio, 1);
	SSL_set_bio(session->ssl, bio, bio);
	if (initiates) {
		SSL_set_verify(session->ssl, SSL_VERIFY_PEER, NULL);
		SSL_set_connect_state(session->ssl);
	} else {
		SSL_set_accept_state(session->ssl);
	}
	return session;
}

/* SSL_get_error() would take an error that the application has left in the queue for ours. */
static bool needs_input(const struct tls_session *session)
{
	return SSL_want_read(session->ssl) && !session->buffers->in_len &&
	       BIO_should_read(SSL_get_rbio(session->ssl));
}

static enum tls_outcome shake_hands(struct tls_session *session, struct tls_buffers *buffers)
{
	bool has_other_key;

	if (is_cleaned_up)
		return TLS_FAILED;
	session->buffers = buffers;
	/* An external key counts as a session that is resumed. */
	if (SSL_do_handshake(session->ssl) == 1)
		return SSL_session_reused(session->ssl) ? TLS_DONE : TLS_FAILED;
	if (needs_input(session))
		return TLS_NEEDS_INPUT;
	has_other_key = ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_BINDER_DOES_NOT_VERIFY;
	ERR_clear_error();
	return has_other_key ? TLS_OTHER_KEY : TLS_FAILED;
}

static bool seal(struct tls_session *session, struct tls_buffers *buffers, const void *bytes,
		 size_t len)
{
	size_t put;

	session->buffers = buffers;
	if (++session->records >= RECORDS_PER_KEY && !is_cleaned_up &&
	    SSL_is_init_finished(session->ssl) &&
	    SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		session->records = 0;
	if (SSL_write_ex(session->ssl, bytes, len, &put))
		return true;
	ERR_clear_error();
	return false;
}

/* With no read-ahead, OpenSSL takes input only as far as the end of the record that it is at. */
static ssize_t unseal(struct tls_session *session, struct tls_buffers *buffers, void *bytes,
		      size_t len)
{
	size_t got;

	if (!buffers->in_len && !SSL_pending(session->ssl))
		return 0;
	session->buffers = buffers;
	if (SSL_read_ex(session->ssl, bytes, len, &got))
		return (ssize_t)got;
	if (needs_input(session))
		return 0;
	ERR_clear_error();
	return -1;
}

static bool configure(SSL_CTX *ssl)
{
	SSL_CTX_clear_options(ssl, SSL_CTX_get_options(ssl));
	SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
	SSL_CTX_set_mode(ssl, SSL_MODE_AUTO_RETRY | SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_security_level(ssl, SECURITY_LEVEL);
	SSL_CTX_set_verify(ssl, SSL_VERIFY_NONE, NULL);
	SSL_CTX_set_cert_verify_callback(ssl, refuse_certificate, NULL);
	SSL_CTX_set_psk_use_session_callback(ssl, use_psk);
	SSL_CTX_set_psk_find_session_callback(ssl, find_psk);
	return SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ssl, SUITE) && SSL_CTX_set1_groups_list(ssl, "X25519") &&
	       SSL_CTX_set_num_tickets(ssl, 0) && SSL_CTX_set_max_early_data(ssl, 0) &&
	       SSL_CTX_set_recv_max_early_data(ssl, 0) && SSL_CTX_set_block_padding(ssl, 0);
}

static void free_context(struct context *context)
{
	BIO_meth_free(context->method);
	SSL_CTX_free(context->ssl);
	OSSL_LIB_CTX_free(context->library);
	free(context);
}

static struct context *make_context(void)
{
	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;
	context->library = OSSL_LIB_CTX_new();
	context->ssl = context->library ? SSL_CTX_new_ex(context->library, NULL, TLS_method()) :
					  NULL;
	context->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weft");
	if (context->ssl && configure(context->ssl) && context->method &&
	    BIO_meth_set_read_ex(context->method, bio_read) &&
	    BIO_meth_set_write_ex(context->method, bio_write) &&
	    BIO_meth_set_ctrl(context->method, bio_control))
		return context;
	free_context(context);
	return NULL;
}

static void note_cleanup(void)
{
	is_cleaned_up = true;
}

static const char *version(void)
{
	return OpenSSL_version(OPENSSL_VERSION);
}

WEFT_API tls_start weft_tls_start_1;

/* Threads that come at once each make a context, and one is kept. A fork could strand a lock. */
const struct tls_ops *weft_tls_start_1(void)
{
	static const struct tls_ops ops = { version,	 open_session, close_session,
					    shake_hands, seal,	       unseal };
	struct context *context, *none = NULL;

	if (the_context)
		return &ops;
	if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
		return NULL;
	ERR_set_mark();
	context = make_context();
	if (context && atomic_compare_exchange_strong(&the_context, &none, context))
		OPENSSL_atexit(note_cleanup);
	else if (context)
		free_context(context);
	ERR_pop_to_mark();
	return the_context ? &ops : NULL;
}
