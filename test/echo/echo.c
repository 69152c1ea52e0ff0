/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A server that returns each message to its source, and a client that checks what comes back.
 *
 *   echo PROVIDER serve PORT [HOST]      listen everywhere; with HOST, first greet the client there
 *   echo PROVIDER call PORT HOST [OWN]   call the server at HOST, from the same port of OWN if
 * given
 *
 * With $ECHO_FIREWALL the server inserts its clients with FI_FIREWALL_ADDR, and with $ECHO_BLIND it
 * does without FI_SOURCE_ERR and answers nobody. A client prints a line for each round of messages,
 * and ends after the round in which it gets SIGUSR1. With $ECHO_GREETED it first waits for that
 * file, and takes the greeting; with $ECHO_WAITS it then waits for another. Any error ends either
 * with status 1.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define FIREWALL_ADDR (1ULL << 42)
#define WORDS_MAX 40000
#define ROUND 8
#define GREETING 1 /* A tag. All other messages have 0. */

static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static volatile sig_atomic_t is_last_round;
static uint64_t in[ROUND][WORDS_MAX], out[ROUND][WORDS_MAX];

#define must(call) check(#call, call)

static void check(const char *what, ssize_t ret)
{
	if (ret >= 0)
		return;
	fprintf(stderr, "%s: %s\n", what, fi_strerror((int)-ret));
	exit(1);
}

static void open_endpoint(const char *provider, const char *node, const char *port, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE |
		      (getenv("ECHO_BLIND") ? 0 : FI_SOURCE_ERR);
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	must(fi_getinfo(FI_VERSION(1, 17), node, port, flags, hints, &info));
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	must(fi_cq_open(domain,
			&(struct fi_cq_attr){ .format = FI_CQ_FORMAT_MSG,
					      .wait_obj = FI_WAIT_UNSPEC },
			&cq, NULL));
	must(fi_endpoint(domain, info, &ep, NULL));
	must(fi_ep_bind(ep, &av->fid, 0));
	must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_enable(ep));
	fi_freeinfo(hints);
	fi_freeinfo(info);
	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("open");
}

static fi_addr_t insert(const char *host, const char *port)
{
	fi_addr_t addr;

	must(fi_av_insertsvc(av, host, port, &addr, 0, NULL) - 1);
	return addr;
}

/* Wait for a completion. With @admits, a sender that is not known is inserted. */
static struct fi_cq_msg_entry next(fi_addr_t *source, bool admits)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	char text[256];
	ssize_t ret;

	do
		ret = fi_cq_sreadfrom(cq, &entry, 1, source, NULL, -1);
	while (ret == -FI_EAGAIN);
	if (ret != -FI_EAVAIL) {
		must(ret);
		return entry;
	}
	must(fi_cq_readerr(cq, &error, 0));
	if (error.err != FI_EADDRNOTAVAIL || !admits)
		check(fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof(text)),
		      -error.err);
	must(fi_av_insert(av, error.err_data, 1, source,
			  getenv("ECHO_FIREWALL") ? FIREWALL_ADDR : 0, NULL) -
	     1);
	printf("client %s\n", fi_av_straddr(av, error.err_data, text, &(size_t){ sizeof(text) }));
	return (struct fi_cq_msg_entry){ error.op_context, error.flags, error.len };
}

/* One receive at a time keeps the answers in the order of the messages. */
static void serve(const char *port, const char *host)
{
	fi_addr_t source;

	if (host)
		must(fi_tsend(ep, NULL, 0, NULL, insert(host, port), GREETING, NULL));
	for (;;) {
		struct fi_cq_msg_entry entry;
		void *copy;

		must(fi_trecv(ep, in, sizeof(*in), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		while ((entry = next(&source, true)).flags & FI_SEND) {
			if (!entry.op_context)
				puts("greeted");
			free(entry.op_context);
		}
		if (source == FI_ADDR_NOTAVAIL) {
			puts("heard");
			continue;
		}
		copy = memcpy(malloc(entry.len), in, entry.len);
		must(fi_tsend(ep, copy, entry.len, NULL, source, 0, copy));
	}
}

static void end_soon(int signal)
{
	is_last_round = true;
}

static void await_all(size_t count, fi_addr_t server)
{
	fi_addr_t source;

	while (count--)
		if (next(&source, false).flags & FI_RECV && source != server)
			check("the source is not the server's address", -FI_EINVAL);
}

/* Each word tells the process, the round, the message and its place in that. */
static void call(fi_addr_t server)
{
	uint64_t word = (uint64_t)getpid() << 40;
	const char *gate = getenv("ECHO_GREETED");

	if (gate) {
		while (access(gate, F_OK))
			usleep(10000);
		do {
			must(fi_trecv(ep, NULL, 0, NULL, server, GREETING, 0, NULL));
			await_all(1, server);
			puts("greeted");
		} while (getenv("ECHO_WAITS"));
	}
	for (size_t round = 1; !is_last_round; round++) {
		size_t lens[ROUND];

		for (size_t i = 0; i < ROUND; i++) {
			lens[i] = (i == round % ROUND ? WORDS_MAX : 1 + i * i * 20) * sizeof(word);
			for (size_t k = 0; k < lens[i] / sizeof(word); k++)
				out[i][k] = word++;
			must(fi_trecv(ep, in[i], lens[i], NULL, server, 0, 0, NULL));
			must(fi_tsend(ep, out[i], lens[i], NULL, server, 0, NULL));
		}
		await_all(2 * (size_t)ROUND, server);
		for (size_t i = 0; i < ROUND; i++)
			if (memcmp(in[i], out[i], lens[i]) != 0)
				check("another message came back", -FI_EINVAL);
		printf("round %zu\n", round);
		usleep(round % 4 ? 0 : 5000); /* The tests share their CPUs. */
	}
	must(fi_close(&ep->fid));
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	signal(SIGUSR1, end_soon);
	if (!strcmp(argv[2], "serve")) {
		open_endpoint(argv[1], NULL, argv[3], FI_SOURCE);
		serve(argv[3], argv[4]);
	}
	if (argc > 5)
		open_endpoint(argv[1], argv[5], argv[3], FI_SOURCE);
	else
		open_endpoint(argv[1], argv[4], argv[3], 0);
	call(insert(argv[4], argv[3]));
	return 0;
}
