/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Pairs on the OFI API, in one domain. The arguments are PROVIDER endpoints|contexts
 * safe|completion. With contexts, pair i is context i of each of two scalable endpoints.
 */
#include "test/bench/ends.h"
#include "test/bench/pairs/pairs.h"

static struct pair {
	_Alignas(PAIR_ALIGNMENT) struct side {
		struct fid_ep *tx, *rx;
		struct fid_cq *cq;
	} from, to;
	fi_addr_t addr;
	uint64_t sent, in[PAIR_ROUND];
	struct fi_context2 contexts[PAIR_ROUND];
} pairs[PAIRS_MAX];

static struct fid_ep *scalables[2];

static void open_on_endpoints(int count)
{
	for (struct pair *pair = pairs; pair < pairs + count; pair++) {
		pair->from.tx = pair->from.rx = open_endpoint(&pair->from.cq);
		pair->to.tx = pair->to.rx = open_endpoint(&pair->to.cq);
		insert_name(name_of(pair->from.tx));
		pair->addr = insert_name(name_of(pair->to.rx));
	}
}

static void open_on_contexts(int count)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	for (int receives = 0; receives < 2; receives++) {
		scalables[receives] = open_scalable();
		for (int i = 0; i < count; i++) {
			struct side *side = receives ? &pairs[i].to : &pairs[i].from;

			open_contexts(scalables[receives], i, &side->tx, &side->rx, &side->cq);
		}
		must(fi_enable(scalables[receives]));
		addr = insert_name(name_of(scalables[receives]));
	}
	for (int i = 0; i < count; i++)
		pairs[i].addr = address_of_context(addr, i);
}

const char *pairs_open(int count, char **arguments)
{
	bool contexts;

	if (!arguments[1] || !arguments[2])
		tool_die("it takes a provider, a kind of pair and a threading level");
	contexts = !strcmp(arguments[1], "contexts");
	open_domain(arguments[0], FI_TAGGED,
		    strcmp(arguments[2], "safe") ? FI_THREAD_COMPLETION : FI_THREAD_SAFE,
		    contexts ? (size_t)count : 0);
	(contexts ? open_on_contexts : open_on_endpoints)(count);
	return tool_library_path();
}

static void close_side(const struct side *side)
{
	if (side->rx != side->tx)
		must(fi_close(&side->rx->fid));
	must(fi_close(&side->tx->fid));
}

void pairs_close(int count)
{
	for (int i = 0; i < count; i++) {
		close_side(&pairs[i].from);
		close_side(&pairs[i].to);
	}
	for (int i = 0; i < 2 && scalables[i]; i++)
		must(fi_close(&scalables[i]->fid));
}

void pair_do_round(int index)
{
	struct pair *pair = &pairs[index];
	size_t due = PAIR_ROUND;
	ssize_t ret;

	for (size_t i = 0; i < PAIR_ROUND; i++)
		must(fi_trecv(pair->to.rx, &pair->in[i], sizeof(*pair->in), NULL, FI_ADDR_UNSPEC, 1,
			      0, &pair->contexts[i]));
	for (size_t i = 0; i < PAIR_ROUND; i++) {
		pair->sent++;
		while ((ret = fi_tinject(pair->from.tx, &pair->sent, sizeof(pair->sent), pair->addr,
					 1)) == -FI_EAGAIN)
			due -= poll_cq(pair->to.cq) + poll_cq(pair->from.cq);
		must(ret);
	}
	while (due && (due -= poll_cq(pair->to.cq)))
		poll_cq(pair->from.cq);
	if (pair->in[PAIR_ROUND - 1] != pair->sent)
		tool_die("a message is wrong");
}
