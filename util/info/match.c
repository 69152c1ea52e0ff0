/* SPDX-License-Identifier: BSD-2-Clause */
/* Holding a provider's offer against an application's hints, by the rules of fi_getinfo(3). */
#include <limits.h>
#include <string.h>

#include "util/info/info.h"
#include "util/info/names.h"

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)
#define MEMORY_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS                                                                              \
	(MESSAGE_CAPS | MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_TRIGGER | FI_FENCE | \
	 FI_MULTICAST | FI_NAMED_RX_CTX)
#define RX_CAPS                                                                                 \
	(MESSAGE_CAPS | MEMORY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_TRIGGER | \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT)
#define BASIC_MR_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
/* Programs give both directions the same default flags. These mean nothing for a receive. */
#define TX_ONLY_FLAGS (FI_INJECT | WEFT_COMPLETION_LEVELS)

/* Applications size arrays by the queue depth, so report a modest one unless more is wanted. */
#define USUAL_DEPTH 1024
/* Applications inject all that they may, and a receiver cannot put off an inject as it does a send.
 */
#define USUAL_INJECT_SIZE 1024

struct group {
	const char *prefix;
	const struct weft_field *fields;
	void *attr;
};

#define GROUPS 6
#define WHOLE_IDENTITY 4

static struct group group_of(const struct fi_info *info, size_t index)
{
	const struct group groups[GROUPS] = {
		{ "ep_attr->", weft_ep_fields, info->ep_attr },
		{ "", weft_info_fields, (void *)info },
		{ "tx_attr->", weft_tx_fields, info->tx_attr },
		{ "rx_attr->", weft_rx_fields, info->rx_attr },
		{ "domain_attr->", weft_domain_fields, info->domain_attr },
		{ "domain_attr->", weft_domain_tail_fields,
		  weft_domain_attr_tail(info->domain_attr) },
	};

	return groups[index];
}

/* Return @agree. If it is false, say in @why what was wanted and offered for the field @name. */
static bool judge(bool agree, struct weft_text *why, const char *name, int type, uint64_t wanted,
		  uint64_t offered)
{
	if (agree)
		return true;
	if (weft_name_is_flags(type))
		weft_text_add(why, "%s: wanted [%s], offered [%s]", name, weft_name(type, wanted),
			      weft_name(type, offered));
	else
		weft_text_add(why, "%s: wanted %s, offered %s", name, weft_name(type, wanted),
			      weft_name(type, offered));
	return false;
}

static bool judge_subset(struct weft_text *why, const char *name, int type, uint64_t wanted,
			 uint64_t offered)
{
	return judge(!(wanted & ~offered), why, name, type, wanted & ~offered, offered);
}

static bool match_field(const struct weft_field *field, uint64_t wanted, uint64_t offered,
			struct weft_text *why)
{
	bool agree = true;

	if (field->rule == WEFT_FIELD_SUBSET)
		return judge_subset(why, field->name, field->type, wanted, offered);
	if (field->rule == WEFT_FIELD_EQUAL)
		agree = !wanted || wanted == offered;
	else if (field->rule == WEFT_FIELD_AT_MOST)
		agree = wanted <= offered;
	else if (field->rule == WEFT_FIELD_CHOSEN)
		agree = field->type == WEFT_TYPE_HEX || weft_name_of(field->type, wanted);
	return judge(agree, why, field->name, field->type, wanted, offered);
}

static bool match_fields(const struct fi_info *offer, const struct fi_info *hints,
			 struct weft_text *why)
{
	for (size_t i = 0; i < GROUPS; i++) {
		struct group wanted = group_of(hints, i), offered = group_of(offer, i);

		for (const struct weft_field *field = wanted.fields; field->name; field++) {
			char buf[768];
			struct weft_text text = weft_text_start(buf, sizeof(buf));

			if (match_field(field, weft_field_get(field, wanted.attr),
					weft_field_get(field, offered.attr), &text))
				continue;
			weft_text_add(why, "%s%s", wanted.prefix, buf);
			return false;
		}
	}
	return true;
}

static bool match_name(const char *field, const char *wanted, const char *offered,
		       struct weft_text *why)
{
	if (!wanted || !strcasecmp(wanted, offered))
		return true;
	weft_text_add(why, "%s: wanted \"%s\", offered \"%s\"", field, wanted, offered);
	return false;
}

static bool match_addr_format(uint32_t wanted, uint32_t offered, struct weft_text *why)
{
	bool any_ip = wanted == FI_SOCKADDR || wanted == WEFT_SOCKADDR_IP;

	if (any_ip ? offered == FI_SOCKADDR_IN || offered == FI_SOCKADDR_IN6 :
		     !wanted || wanted == offered || wanted == FI_ADDR_STR)
		return true;
	weft_text_add(why, "addr_format: wanted %s, offered %s",
		      weft_name(FI_TYPE_ADDR_FORMAT, wanted),
		      offered ? weft_name(FI_TYPE_ADDR_FORMAT, offered) : "a format of its own");
	return false;
}

static bool match_mr_mode(int needed, int hint, uint32_t version)
{
	if (hint == WEFT_MR_BASIC || (!hint && version < FI_VERSION(1, 5)))
		hint = BASIC_MR_BITS;
	return !(needed & ~hint);
}

/*
 * Before API 1.5 mr_mode was one of two choices, and callers may still make that choice. Keys that
 * an application picks are easy to guess, so the provider picks them wherever the hints allow it.
 */
static int answer_mr_mode(const struct fi_info *offer, const struct fi_info *hints,
			  uint32_t version)
{
	int needed = offer->domain_attr->mr_mode, hint = hints ? hints->domain_attr->mr_mode : 0;

	if (hint == WEFT_MR_BASIC || hint == WEFT_MR_SCALABLE)
		return hint;
	if (hints && offer->caps & MEMORY_CAPS && match_mr_mode(FI_MR_PROV_KEY, hint, version))
		needed |= FI_MR_PROV_KEY;
	if (version < FI_VERSION(1, 5))
		return needed ? WEFT_MR_BASIC : WEFT_MR_SCALABLE;
	return needed;
}

static bool match_contexts(const char *field, size_t wanted, size_t most, size_t most_shared,
			   struct weft_text *why)
{
	if (wanted != FI_SHARED_CONTEXT)
		return judge(wanted <= most, why, field, WEFT_TYPE_DECIMAL, wanted, most);
	if (!most_shared)
		weft_text_add(why, "%s: wanted FI_SHARED_CONTEXT, offered none", field);
	return most_shared;
}

/* No buffer is longer than SSIZE_MAX, so such an offer has no limit. */
static bool match_message_size(size_t wanted, size_t offered, struct weft_text *why)
{
	return judge(weft_min(wanted, SSIZE_MAX) <= offered, why, "ep_attr->max_msg_size",
		     WEFT_TYPE_DECIMAL, wanted, offered);
}

/* With modes it is the provider that wants, and the application that offers. */
static bool judge_needs(bool agree, struct weft_text *why, const char *name, int type,
			uint64_t allowed, uint64_t needed)
{
	if (!agree)
		weft_text_add(why, "%s: the provider needs [%s], and the hints allow [%s]", name,
			      weft_name(type, needed), weft_name(type, allowed));
	return agree;
}

/* Any progress model can be had, since the domain supplies a thread where one is needed. */
static bool match_domain(const struct fi_domain_attr *offer, const struct fi_domain_attr *hints,
			 uint32_t version, struct weft_text *why)
{
	return judge(hints->resource_mgmt != FI_RM_ENABLED || offer->resource_mgmt == FI_RM_ENABLED,
		     why, "domain_attr->resource_mgmt", WEFT_TYPE_RESOURCE_MGMT,
		     hints->resource_mgmt, offer->resource_mgmt) &&
	       judge_needs(match_mr_mode(offer->mr_mode, hints->mr_mode, version), why,
			   "domain_attr->mr_mode", FI_TYPE_MR_MODE, (uint32_t)hints->mr_mode,
			   (uint32_t)offer->mr_mode);
}

/* Count the identifying members in which an offer agrees with the hints, up to a mismatch. */
static int match_identity(const struct fi_info *offer, const struct fi_info *hints,
			  struct weft_text *why)
{
	if (!judge(!hints->ep_attr->type || hints->ep_attr->type == offer->ep_attr->type, why,
		   "ep_attr->type", FI_TYPE_EP_TYPE, hints->ep_attr->type, offer->ep_attr->type))
		return 0;
	if (!match_name("domain_attr->name", hints->domain_attr->name, offer->domain_attr->name,
			why))
		return 1;
	if (!match_name("fabric_attr->name", hints->fabric_attr->name, offer->fabric_attr->name,
			why))
		return 2;
	if (!match_addr_format(hints->addr_format, offer->addr_format, why))
		return 3;
	return WHOLE_IDENTITY;
}

int weft_info_nearness(const struct fi_info *offer, const struct fi_info *hints)
{
	return hints ? match_identity(offer, hints, &WEFT_TEXT_DISCARD) : WHOLE_IDENTITY;
}

bool weft_info_match(const struct fi_info *offer, const struct fi_info *hints, uint32_t version,
		     struct weft_text *why)
{
	if (!hints)
		return true;
	return match_identity(offer, hints, why) == WHOLE_IDENTITY &&
	       match_fields(offer, hints, why) &&
	       match_message_size(hints->ep_attr->max_msg_size, offer->ep_attr->max_msg_size,
				  why) &&
	       judge_subset(why, "rx_attr->op_flags", FI_TYPE_OP_FLAGS,
			    hints->rx_attr->op_flags & ~TX_ONLY_FLAGS, offer->rx_attr->op_flags) &&
	       judge_subset(why, "tx_attr->caps", FI_TYPE_CAPS, hints->tx_attr->caps,
			    offer->caps) &&
	       judge_subset(why, "rx_attr->caps", FI_TYPE_CAPS, hints->rx_attr->caps,
			    offer->caps) &&
	       match_contexts("ep_attr->tx_ctx_cnt", hints->ep_attr->tx_ctx_cnt,
			      offer->domain_attr->max_ep_tx_ctx, offer->domain_attr->max_ep_stx_ctx,
			      why) &&
	       match_contexts("ep_attr->rx_ctx_cnt", hints->ep_attr->rx_ctx_cnt,
			      offer->domain_attr->max_ep_rx_ctx, offer->domain_attr->max_ep_srx_ctx,
			      why) &&
	       judge_needs(!(offer->mode & ~hints->mode), why, "mode", FI_TYPE_MODE, hints->mode,
			   offer->mode) &&
	       match_domain(offer->domain_attr, hints->domain_attr, version, why);
}

/* Grant what was asked for, the directions that this implies, and what costs nothing. */
static uint64_t answer_caps(uint64_t offered, uint64_t wanted)
{
	/* FI_SOURCE_ERR turns successes into errors, so hints get it only by asking. */
	if (!wanted)
		return offered & ~FI_SOURCE_ERR;
	if (wanted & FI_SOURCE_ERR)
		wanted |= FI_SOURCE;
	if (!(wanted & (MESSAGE_CAPS | MEMORY_CAPS)))
		wanted |= offered & (MESSAGE_CAPS | MEMORY_CAPS);
	if (wanted & MESSAGE_CAPS && !(wanted & MESSAGE_MODIFIERS))
		wanted |= MESSAGE_MODIFIERS;
	if (wanted & MEMORY_CAPS && !(wanted & MEMORY_MODIFIERS))
		wanted |= MEMORY_MODIFIERS;
	return offered & (wanted | REACH_CAPS);
}

static void adopt_choices(struct fi_info *offer, const struct fi_info *hints)
{
	for (size_t i = 0; i < GROUPS; i++) {
		struct group wanted = group_of(hints, i), offered = group_of(offer, i);

		for (const struct weft_field *field = wanted.fields; field->name; field++)
			if (field->rule == WEFT_FIELD_CHOSEN && weft_field_get(field, wanted.attr))
				memcpy((char *)offered.attr + field->offset,
				       (char *)wanted.attr + field->offset, field->size);
	}
}

void weft_info_fit(struct fi_info *offer, const struct fi_info *hints, uint32_t version)
{
	static const struct fi_tx_attr no_tx;
	static const struct fi_rx_attr no_rx;
	const struct fi_tx_attr *tx = hints ? hints->tx_attr : &no_tx;
	const struct fi_rx_attr *rx = hints ? hints->rx_attr : &no_rx;

	offer->caps = answer_caps(offer->caps,
				  hints && hints->caps ? hints->caps | tx->caps | rx->caps : 0);
	offer->tx_attr->caps = offer->caps & TX_CAPS;
	offer->rx_attr->caps = offer->caps & RX_CAPS;
	offer->tx_attr->op_flags = tx->op_flags;
	offer->rx_attr->op_flags = rx->op_flags & ~TX_ONLY_FLAGS;
	offer->tx_attr->size = weft_min(offer->tx_attr->size, weft_max(tx->size, USUAL_DEPTH));
	offer->rx_attr->size = weft_min(offer->rx_attr->size, weft_max(rx->size, USUAL_DEPTH));
	if (offer->ep_attr->type != FI_EP_DGRAM)
		offer->tx_attr->inject_size = weft_min(
			offer->tx_attr->inject_size, weft_max(tx->inject_size, USUAL_INJECT_SIZE));
	offer->domain_attr->mr_mode = answer_mr_mode(offer, hints, version);
	if (!hints)
		return;
	adopt_choices(offer, hints);
	offer->ep_attr->tx_ctx_cnt = weft_max(hints->ep_attr->tx_ctx_cnt, 1);
	offer->ep_attr->rx_ctx_cnt = weft_max(hints->ep_attr->rx_ctx_cnt, 1);
	offer->tx_attr->msg_order &= tx->msg_order | rx->msg_order | ~WEFT_ORDERS_AFTER_READ;
	offer->rx_attr->msg_order &= tx->msg_order | rx->msg_order | ~WEFT_ORDERS_AFTER_READ;
}
