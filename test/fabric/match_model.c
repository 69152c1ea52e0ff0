/* SPDX-License-Identifier: BSD-2-Clause */
/* Random receives, peeks, claims and discards must do what they would on two plain lists. */
#include "test/fabric/check.h"

#define STEPS 3000
#define ANYONE 0
#define STOP UINT64_MAX

/* A receive, or a message, whose number is its payload. */
struct item {
	uint64_t tag, ignore, number;
	int source;
	struct op op;
};

struct list {
	struct item *items[STEPS];
	size_t count;
};

struct model {
	struct rig *rig;
	struct list posted, unexpected;
	uint64_t sent;
};

/* Find the oldest item that goes with @other. Only a receive ignores bits, or takes from anyone. */
static struct item *find(struct list *list, const struct item *other, bool take)
{
	for (size_t i = 0; i < list->count; i++) {
		struct item *item = list->items[i];

		if (((item->tag ^ other->tag) & ~(item->ignore | other->ignore)) ||
		    (item->source != ANYONE && other->source != ANYONE &&
		     item->source != other->source))
			continue;
		if (take)
			memmove(&list->items[i], &list->items[i + 1],
				(--list->count - i) * sizeof(struct item *));
		return item;
	}
	return NULL;
}

static void require_match(struct rig *rig, struct item *receive, const struct item *message,
			  bool with_data)
{
	await(rig, &receive->op, 0);
	require_equal(receive->op.result.tag, message->tag);
	require_equal(receive->op.result.data, message->number);
	require(!with_data || receive->number == message->number);
}

/* The sender follows it with an untagged message, by which this rank knows that it is here. */
static void have_one_sent(struct model *model, struct item *message)
{
	struct rig *rig = model->rig;
	struct item *receive;
	struct op marker = { 0 };

	message->source = 1 + (int)rig_draw(rig, 2);
	message->number = ++model->sent;
	post(rig, fi_recv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &marker));
	rig_tell(rig, message->source, message->number << 8 | message->tag);
	await(rig, &marker, 0);
	receive = find(&model->posted, message, true);
	if (receive)
		require_match(rig, receive, message, true);
	else
		model->unexpected.items[model->unexpected.count++] = message;
}

static void post_receive(struct rig *rig, struct item *receive, uint64_t flags)
{
	struct iovec iov = { &receive->number, sizeof(receive->number) };
	struct fi_msg_tagged msg = { &iov,
				     NULL,
				     !(flags & (FI_PEEK | FI_DISCARD)),
				     receive->source == ANYONE ? FI_ADDR_UNSPEC :
								 rig->addrs[receive->source],
				     receive->tag,
				     receive->ignore,
				     &receive->op,
				     0 };

	receive->op.done = false;
	post(rig, fi_trecvmsg(rig->ep, &msg, flags));
}

static void look_for_one(struct model *model, struct item *receive)
{
	static const uint64_t masks[] = { 0, 0, 0, 0x01, 0x0c, 0x3f };
	static const uint64_t kinds[] = {
		0, 0, 0, FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD
	};
	struct rig *rig = model->rig;
	uint64_t flags = kinds[rig_draw(rig, COUNT(kinds))];
	struct item *message;

	receive->ignore = masks[rig_draw(rig, COUNT(masks))];
	receive->source = (int)rig_draw(rig, 3);
	message = find(&model->unexpected, receive, flags != FI_PEEK);
	if (flags) /* A peek sees only what had come by a progress call. */
		fi_cq_read(rig->cq, NULL, 0);
	post_receive(rig, receive, flags);
	if (!message && !flags)
		model->posted.items[model->posted.count++] = receive;
	else if (!message)
		await(rig, &receive->op, FI_ENOMSG);
	else
		require_match(rig, receive, message, !flags);
	if (message && (flags & FI_CLAIM)) {
		post_receive(rig, receive, FI_CLAIM);
		require_match(rig, receive, message, true);
	}
}

static void send_on_demand(struct rig *rig)
{
	for (uint64_t order; rig_hear(rig, 0, &order) && order != STOP;) {
		struct op message = { 0 }, marker = { 0 };
		uint64_t number = order >> 8;

		post(rig, fi_tsenddata(rig->ep, &number, sizeof(number), NULL, number, rig->peer,
				       order & 0xff, &message));
		post(rig, fi_send(rig->ep, NULL, 0, NULL, rig->peer, &marker));
		await(rig, &message, 0);
		await(rig, &marker, 0);
	}
}

/* The API sets no order between two senders, nor promises room for so many unexpected messages. */
CHECK_CASE(mixed_receives_agree_with_plain_lists, .caps = FI_MSG | FI_DIRECTED_RECV, .ranks = 3,
	   .weft_only = true)
{
	struct model *model = rig_alloc(rig, sizeof(*model));
	struct item *items = rig_alloc(rig, STEPS * sizeof(*items));

	if (rig->rank) {
		send_on_demand(rig);
		return;
	}
	model->rig = rig;
	for (size_t step = 0; step < STEPS; step++) {
		size_t sends_in_ten =
			step / 500 % 2 ? 1 : 8; /* So that each list grows long in turn. */

		items[step].tag = rig_draw(rig, 64);
		(rig_draw(rig, 10) < sends_in_ten ? have_one_sent : look_for_one)(model,
										  &items[step]);
	}
	for (size_t i = 0; i < model->posted.count; i++)
		require(!model->posted.items[i]->op.done);
	for (int rank = 1; rank < rig->ranks; rank++)
		rig_tell(rig, rank, STOP);
}
