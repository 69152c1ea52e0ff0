/* SPDX-License-Identifier: BSD-2-Clause */
#include <unistd.h>

#include <rdma/fi_rma.h>

#include "test/fuzz/pair.h"
#include "util/info/info.h"
#include "util/post/post.h"

#define ROUNDS_TO_END 400

/* The bits of a script's first byte. */
enum {
	KEYS = 7,
	SCALABLE = 8,
	MAY_SLEEP = 16,
	ENDS_AT_ONCE = 32,
	BOTH_CLOSE = 64,
	SECOND_SURVIVES = 128
};

struct side sides[2];

/* The answer to each plan is kept from one input to the next. */
static const struct fi_info *answer_for(const struct pair_plan *plan)
{
	static struct {
		struct pair_plan plan;
		struct fi_info *info;
	} known[16], *at;
	struct fi_info *hints;

	for (at = known; at->info; at++)
		if (at->plan.provider == plan->provider && at->plan.type == plan->type &&
		    at->plan.own_provider == plan->own_provider)
			return at->info;
	at->plan = *plan;
	at->info = hints = weft_info_alloc();
	hints->ep_attr->type = plan->type;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = plan->provider ? strdup(plan->provider) : NULL;
	if (plan->provider)
		require(!weft_core_getinfo(FUZZ_API, NULL, NULL, 0, hints, WEFT_ABI_NEWEST,
					   &at->info));
	else
		require(!weft_provider_getinfo(
			plan->own_provider,
			&(struct weft_request){ .version = FUZZ_API, .hints = hints }, &at->info,
			&(struct weft_text){ (char[1]){ 0 }, 1, 0 }));
	weft_info_free(hints);
	return at->info;
}

void side_open_endpoint(struct side *side, struct fi_info *info)
{
	require(!fi_endpoint(side->domain, info, &side->ep, NULL));
	require(!fi_ep_bind(side->ep, side->av ? &side->av->fid : &side->eq->fid, 0));
	require(!fi_ep_bind(side->ep, &side->cq->fid, FI_SEND | FI_RECV));
	require(!fi_enable(side->ep));
	side->rx = side->ep;
}

static void open_contexts(struct side *side)
{
	side->info->ep_attr->rx_ctx_cnt = 3;
	require(!fi_scalable_ep(side->domain, side->info, &side->scalable, NULL) &&
		!fi_scalable_ep_bind(side->scalable, &side->av->fid, 0));
	require(!fi_tx_context(side->scalable, 0, NULL, &side->ep, NULL) &&
		!fi_rx_context(side->scalable, 0, NULL, &side->rx, NULL));
	require(!fi_ep_bind(side->ep, &side->cq->fid, FI_SEND) && !fi_enable(side->ep));
	require(!fi_ep_bind(side->rx, &side->cq->fid, FI_RECV) && !fi_enable(side->rx));
}

static void side_open(struct side *side, const struct pair_plan *plan, uint8_t key, uint8_t options)
{
	struct fi_cq_attr cq = { .size = 4,
				 .format = FI_CQ_FORMAT_TAGGED,
				 .wait_obj = options & MAY_SLEEP ? FI_WAIT_FD : FI_WAIT_NONE };
	struct fi_info *info = side->info = weft_core_info_copy(answer_for(plan), WEFT_ABI_NEWEST);

	info->domain_attr->mr_mode = plan->provider_keys ? FI_MR_PROV_KEY : 0;
	info->ep_attr->auth_key_size = !!key;
	info->ep_attr->auth_key = memset(malloc(1), key, 1);
	require(plan->provider ?
			!weft_core_fabric(info->fabric_attr, WEFT_ABI_NEWEST, &side->fabric, NULL) :
			!weft_fabric_open(&weft_transfer_ops, plan->own_provider, NULL, FUZZ_API,
					  &side->fabric, NULL));
	require(!fi_domain(side->fabric, info, &side->domain, NULL));
	require(!fi_cq_open(side->domain, &cq, &side->cq, NULL));
	if (plan->type == FI_EP_MSG)
		require(!fi_eq_open(side->fabric, &(struct fi_eq_attr){ 0 }, &side->eq, NULL));
	else
		require(!fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, &side->av, NULL));
	if (side->eq && side != sides)
		require(!fi_passive_ep(side->fabric, info, &side->pep, NULL) &&
			!fi_pep_bind(side->pep, &side->eq->fid, 0) && !fi_listen(side->pep));
	else if (side->av && options & SCALABLE)
		open_contexts(side);
	else
		side_open_endpoint(side, info);
	require(!fi_getname(side->pep ? &side->pep->fid : &side->ep->fid, &side->name,
			    &(size_t){ sizeof(side->name) }));
	for (size_t i = 0; i < REGIONS; i++)
		program_toggle_region(side, i);
}

static void side_close(struct side *side)
{
	void *objects[] = { side->scalable ? side->rx : NULL,
			    side->ep,
			    side->scalable,
			    side->pep,
			    side->av,
			    side->cq,
			    side->eq,
			    side->domain,
			    side->fabric };

	for (size_t i = 0; i < REGIONS; i++)
		if (side->regions[i])
			program_toggle_region(side, i);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(objects); i++)
		require(!objects[i] || !fi_close(objects[i]));
	for (size_t i = 0; i < OPS_MAX; i++)
		program_release(&side->ops[i]);
	weft_info_free(side->info);
	*side = (struct side){ 0 };
}

static void poll_both(size_t rounds)
{
	for (size_t i = 0; i < 2 * rounds; i++)
		program_poll(&sides[i % 2]);
}

static void pair_open(const struct pair_plan *plan, uint8_t options)
{
	static const uint8_t keys[8][2] = { [4] = { 1, 1 }, { 1, 2 }, { 0, 1 }, { 1, 0 } };
	const uint8_t *key = keys[(options & KEYS) % (plan->starts_connected ? 5 : 8)];

	if (key[0] != key[1]) /* Or libFuzzer would read the proof off the comparison. */
		fuzz_randomize();
	for (size_t i = 0; i < 2; i++) {
		side_open(&sides[i], plan, key[i], options);
		sides[i].must_hear_nothing = key[i] && key[i] != key[!i];
	}
	if (plan->type == FI_EP_MSG)
		program_connect(sides);
	for (size_t i = 0; i < 2 && sides->av; i++)
		require(fi_av_insert(sides[i].av, &sides[!i].name, 1, NULL, 0, NULL) == 1);
	/* An inject is refused until there is a connection, and this one reaches no memory. */
	for (size_t rounds = 0; plan->starts_connected && rounds < ROUNDS_TO_END; rounds++) {
		if (fi_inject_write(sides->ep, NULL, 0, 0, 0, sides[1].keys[0]) != -FI_EAGAIN)
			break;
		poll_both(1);
	}
}

static bool is_waiting(struct side *side)
{
	bool any = false;

	for (struct op *op = side->ops; op < side->ops + OPS_MAX; op++) {
		if (op->posted && op->may_wait)
			fi_cancel(&side->rx->fid, op);
		any |= op->posted;
	}
	return any;
}

/* Whatever it was told, nothing waits for good on a peer that has gone. */
static void outlive(struct side *side)
{
	for (size_t rounds = 0; program_poll(side), is_waiting(side); rounds++) {
		require(rounds < ROUNDS_TO_END);
		fuzz_clock += 260 * WEFT_MSEC;
		if (rounds > ROUNDS_TO_END / 4) /* The kernel may be late. */
			usleep(1000);
	}
}

void pair_play(const struct pair_plan *plan)
{
	uint8_t options = take_byte();
	struct side *survivor = &sides[!!(options & SECOND_SURVIVES)];

	pair_open(plan, options);
	while (input_is_left()) {
		uint8_t step = take_byte();
		struct side *side = &sides[step % 2];

		if (step < 0x60)
			program_step(side);
		else if (step < 0x80)
			program_poll(side);
		else if (step < 0xa0)
			poll_both(1 + step % 4);
		else if (step < 0xa8)
			fuzz_clock += WEFT_MSEC << 3 * (step / 2 % 4);
		else if (step < 0xd0 || !plan->meddle)
			meddle_arm();
		else
			plan->meddle(side);
	}
	poll_both(options & ENDS_AT_ONCE ? 0 : 4);
	meddle_reset();
	if (plan->finish)
		plan->finish();
	side_close(other_than(survivor));
	if (!(options & BOTH_CLOSE))
		outlive(survivor);
	side_close(survivor);
	sockets_reset();
}
