/* SPDX-License-Identifier: BSD-2-Clause */
/* The TLS module by itself, in a process that uses OpenSSL too. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "prov/tcp/tls.h"
#include "test/unit/unit.h"

#define KEY_LEN 4096

static const struct tls_ops *tls;
static struct tls_session *sessions[2]; /* The initiator's comes first. */
static uint8_t keys[2][KEY_LEN], wire[2 * TLS_RECORD_MAX];
static size_t wire_len;

void __wrap_weft_path_beside_library(const char *name, char *path, size_t size);

void __wrap_weft_path_beside_library(const char *name, char *path, size_t size)
{
	snprintf(path, size, BUILT_LIBRARIES "/%s", basename(name));
}

static int open_sessions(void **state)
{
	for (int i = 0; i < 2; i++)
		sessions[i] = tls->open(!i, (struct iovec){ keys[i], KEY_LEN });
	wire_len = 0;
	return !sessions[0] || !sessions[1];
}

static int close_sessions(void **state)
{
	tls->close(sessions[0]);
	tls->close(sessions[1]);
	return 0;
}

/* Give a side what is on the wire, and put its answer there. */
static enum tls_outcome step(int side)
{
	static uint8_t in[sizeof(wire)];
	struct tls_buffers buffers = { memcpy(in, wire, wire_len), wire_len, wire, 0,
				       sizeof(wire) };
	enum tls_outcome outcome = tls->shake_hands(sessions[side], &buffers);

	wire_len = buffers.out_len;
	return outcome;
}

static void shake_hands(void)
{
	assert_int_equal(step(0), TLS_NEEDS_INPUT);
	assert_int_equal(step(1), TLS_NEEDS_INPUT);
	assert_int_equal(step(0), TLS_DONE);
	assert_int_equal(step(1), TLS_DONE);
	assert_int_equal(wire_len, 0); /* No ticket follows. */
}

/* Return whether @number came through. @flip is put on the record's last byte. */
static bool pass(uint32_t number, uint8_t flip)
{
	struct tls_buffers buffers = { .out = wire, .out_max = sizeof(number) + TLS_OVERHEAD_MAX };
	uint32_t got = ~number;

	if (!tls->seal(sessions[0], &buffers, &number, sizeof(number)))
		return false;
	wire_len = buffers.out_len;
	wire[wire_len - 1] ^= flip;
	buffers = (struct tls_buffers){ .in = wire, .in_len = 1 };
	if (tls->unseal(sessions[1], &buffers, &got, sizeof(got)))
		return false;
	buffers.in_len = wire_len - 1;
	return tls->unseal(sessions[1], &buffers, &got, sizeof(got)) > 0 && got == number;
}

static void the_last_bit_of_a_long_key_counts(void **state)
{
	close_sessions(state);
	keys[1][KEY_LEN - 1] ^= 1;
	assert_ok(open_sessions(state));
	keys[1][KEY_LEN - 1] ^= 1;
	assert_int_equal(step(0), TLS_NEEDS_INPUT);
	assert_int_equal(step(1), TLS_OTHER_KEY);
	assert_int_equal(ERR_peek_error(), 0);
}

static void the_records_get_new_keys(void **state)
{
	size_t least = SIZE_MAX, longer = 0;

	shake_hands();
	for (uint32_t i = 0; i < 140000; i++) {
		assert_true(pass(i, 0));
		least = weft_min(least, wire_len);
		longer += wire_len > least;
	}
	assert_int_equal(longer, 2);
}

static void errors_are_neither_taken_from_the_application_nor_left_for_it(void **state)
{
	shake_hands();
	ERR_raise(ERR_LIB_USER, 7);
	assert_true(pass(1, 0));
	assert_int_equal(ERR_GET_REASON(ERR_get_error()), 7);
	assert_false(pass(2, 1));
	assert_int_equal(ERR_peek_error(), 0);
}

static SSL *server_with_a_certificate(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_server_method());
	EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
	X509 *certificate = X509_new();
	SSL *server = SSL_new(context);

	assert_true(X509_set_pubkey(certificate, key) &&
		    X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
		    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
		    X509_sign(certificate, key, NULL) && SSL_use_certificate(server, certificate) &&
		    SSL_use_PrivateKey(server, key));
	SSL_set_bio(server, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	X509_free(certificate);
	EVP_PKEY_free(key);
	SSL_CTX_free(context);
	return server;
}

static void a_certificate_does_not_stand_for_the_key(void **state)
{
	SSL *server = server_with_a_certificate();

	assert_int_equal(step(0), TLS_NEEDS_INPUT);
	assert_int_equal(BIO_write(SSL_get_rbio(server), wire, (int)wire_len), wire_len);
	assert_int_equal(SSL_get_error(server, SSL_accept(server)), SSL_ERROR_WANT_READ);
	assert_true(BIO_read_ex(SSL_get_wbio(server), wire, sizeof(wire), &wire_len));
	assert_int_equal(step(0), TLS_FAILED);
	SSL_free(server);
}

/* That is what an application's own OpenSSL does at exit, perhaps before MPI_Finalize. */
static void records_still_pass_after_openssl_is_cleaned_up(void **state)
{
	int status;
	pid_t child;

	shake_hands();
	child = fork();
	if (!child) {
		OPENSSL_cleanup();
		status = !pass(1, 0) || pass(2, 1) || tls->open(true, (struct iovec){ keys, 1 });
		close_sessions(state);
		_exit(status);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

#define test(function) cmocka_unit_test_setup_teardown(function, open_sessions, close_sessions)

int main(void)
{
	const struct CMUnitTest tests[] = {
		test(the_last_bit_of_a_long_key_counts),
		test(the_records_get_new_keys),
		test(errors_are_neither_taken_from_the_application_nor_left_for_it),
		test(a_certificate_does_not_stand_for_the_key),
		test(records_still_pass_after_openssl_is_cleaned_up),
	};
	char fault[TLS_FAULT_MAX];

	tls = tls_load(fault);
	if (!tls) {
		fprintf(stderr, "%s\n", fault);
		return 1;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
