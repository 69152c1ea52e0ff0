/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's own calls: binding, default flags, aliases, names and options. */
#include "test/fabric/check.h"
#include "util/info/compat.h"

#define UNBOUND .ranks = 1, .no_endpoint = true

static struct fid_ep *open_unbound(struct rig *rig)
{
	require_ok(fi_endpoint(rig->domain, rig->info, &rig->ep, NULL));
	return rig->ep;
}

CHECK_CASE(weft_offers_its_endpoint_types, UNBOUND, .weft_only = true)
{
	struct fi_info *hints = rig_hints(rig), *info;

	hints->ep_attr->type = FI_EP_MSG;
	info = rig_getinfo(rig, hints);
	require_equal(!!info, !strcmp(rig->provider, "tcp"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

CHECK_CASE(enabling_takes_a_cq_and_an_av, UNBOUND, .untagged = true, .types = ON_RDM | ON_DGRAM)
{
	struct fid_ep *ep = open_unbound(rig);

	require_ok(fi_ep_bind(ep, &rig->av->fid, 0));
	require_equal(fi_enable(ep), -FI_ENOCQ);
	rig_close_endpoint(rig);
	ep = open_unbound(rig);
	require_ok(fi_ep_bind(ep, &rig->cq->fid, FI_SEND | FI_RECV));
	require(fi_enable(ep) < 0);
}

CHECK_CASE(wrong_bindings_are_refused, UNBOUND, .caps = FI_MSG, .weft_only = true)
{
	struct fid_ep *ep = open_unbound(rig);
	struct fid *cq = &rig->cq->fid, *av = &rig->av->fid;
	struct rig other = *rig;

	require_ok(fi_domain(rig->fabric, rig->info, &other.domain, NULL));
	rig_keep(rig, other.domain);
	other.cq = rig_keep(rig, rig_new_cq(&other, FI_WAIT_NONE));
	other.av = rig_keep(rig, rig_new_av(&other, (struct fi_av_attr){ 0 }));
	require_equal(fi_tinject(ep, NULL, 0, 0, 0), -FI_EOPBADSTATE);
	require_equal(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	require_equal(fi_enable(ep), -FI_ENOCQ);
	require_equal(fi_ep_bind(ep, cq, FI_SEND | FI_WRITE), -FI_EBADFLAGS);
	require_equal(fi_ep_bind(ep, &other.cq->fid, FI_SEND), -FI_EDOMAIN);
	require_equal(fi_ep_bind(ep, &other.av->fid, 0), -FI_EDOMAIN);
	require_equal(fi_ep_bind(ep, &ep->fid, 0), -FI_EINVAL);
	require_equal(fi_ep_bind(ep, NULL, 0), -FI_EINVAL);
	require_ok(fi_ep_bind(ep, cq, FI_SEND));
	require_equal(fi_ep_bind(ep, &rig_add_cq(rig)->fid, FI_SEND | FI_RECV), -FI_EINVAL);
	require_equal(fi_enable(ep), -FI_ENOAV);
	require_ok(fi_ep_bind(ep, av, 0));
	require_equal(fi_ep_bind(ep, rig_keep(rig, rig_new_av(rig, (struct fi_av_attr){ 0 })), 0),
		      -FI_EINVAL);
	require_ok(fi_enable(ep));
	require_equal(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOCQ);
	require(fi_connect(ep, rig->names[0], NULL, 0) < 0);
}

CHECK_CASE(a_cause_is_logged_once, UNBOUND, .weft_only = true)
{
	struct fid_ep *ep = open_unbound(rig);

	rig_watch_log();
	for (int i = 0; i < 100; i++)
		require_equal(fi_tinject(ep, NULL, 0, 0, 0), -FI_EOPBADSTATE);
	require_logged("not enabled");
	require_equal(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, 99, NULL, 0), -FI_ENOPROTOOPT);
	require_logged("no option 99");
}

CHECK_CASE(an_edited_info_is_held_to_what_is_offered, UNBOUND, .weft_only = true)
{
	struct fid_ep *ep;

	rig_watch_log();
	rig->info->caps |= FI_HMEM;
	require_equal(fi_endpoint(rig->domain, rig->info, &ep, NULL), -FI_EINVAL);
	require_logged("FI_HMEM");
}

static uint64_t default_flags(struct fid_ep *ep, uint64_t direction)
{
	uint64_t flags = direction;

	require_offered(fi_control(&ep->fid, FI_GETOPSFLAG, &flags));
	return check_on_weft() ? flags : flags & ~direction;
}

#define SELECTIVE .untagged = true, .bind_flags = FI_SELECTIVE_COMPLETION

/* Carry a message by plain calls, and tell whether this rank's end of it made an entry. */
static bool plain_call_completes(struct rig *rig, struct fid_ep *ep)
{
	struct op *op = rig_alloc(rig, sizeof(*op));
	char *buf = rig_pattern(rig, 100, rig->rank ? 0 : 1);

	if (rig->rank) {
		post(rig,
		     fi_recv(ep, buf, 100, rig_desc(rig, buf, 100, FI_RECV), FI_ADDR_UNSPEC, op));
		rig_announce_receive(rig);
	} else {
		rig_await_receive(rig);
		post(rig, fi_send(ep, buf, 100, rig_desc(rig, buf, 100, FI_SEND), rig->peer, op));
	}
	rig_warm_up(rig);
	rig_idle(rig, 0.01);
	require_pattern(buf, 100, 1);
	return op->done;
}

CHECK_CASE(default_flags_can_be_read_and_set, SELECTIVE)
{
	uint64_t direction = rig->rank ? FI_RECV : FI_TRANSMIT, flags = direction | FI_COMPLETION;

	require(!(default_flags(rig->ep, direction) & FI_COMPLETION));
	require(!plain_call_completes(rig, rig->ep));
	require_offered(fi_control(&rig->ep->fid, FI_SETOPSFLAG, &flags));
	require(default_flags(rig->ep, direction) & FI_COMPLETION);
	require(!(default_flags(rig->ep, direction ^ (FI_RECV | FI_TRANSMIT)) & FI_COMPLETION));
	require(plain_call_completes(rig, rig->ep));
}

CHECK_CASE(wrong_default_flags_change_nothing, UNBOUND, .weft_only = true)
{
	struct fid_ep *ep = open_unbound(rig), *alias = NULL;
	uint64_t flags = FI_TRANSMIT | FI_DELIVERY_COMPLETE;

	require_ok(fi_control(&ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT | FI_COMMIT_COMPLETE;
	require_equal(fi_control(&ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	require_equal(fi_ep_alias(ep, &alias, flags), -FI_EBADFLAGS);
	flags = FI_TRANSMIT | FI_RECV;
	require_equal(fi_control(&ep->fid, FI_GETOPSFLAG, &flags), -FI_EINVAL);
	require_equal(fi_ep_alias(ep, &alias, flags), -FI_EINVAL);
	require_equal(fi_ep_alias(ep, &alias, FI_COMPLETION), -FI_EINVAL);
	require_equal(default_flags(ep, FI_TRANSMIT), FI_DELIVERY_COMPLETE);
}

static struct fid_ep *open_alias(struct rig *rig, uint64_t flags)
{
	struct fid_ep *alias = NULL;

	require_offered(fi_ep_alias(rig->ep, &alias, flags));
	require(alias);
	return alias;
}

CHECK_CASE(an_alias_differs_only_by_its_flags, SELECTIVE)
{
	uint64_t direction = rig->rank ? FI_RECV : FI_TRANSMIT;
	struct fid_ep *alias = open_alias(rig, direction | FI_COMPLETION);

	require(plain_call_completes(rig, alias));
	require(!plain_call_completes(rig, rig->ep));
	require(default_flags(alias, direction) & FI_COMPLETION);
	require_ok(fi_control(&alias->fid, FI_SETOPSFLAG, &direction));
	require(!plain_call_completes(rig, alias));
	if (check_on_weft())
		require_equal(fi_close(&rig->ep->fid), -FI_EBUSY);
	require_closed(alias);
	rig_warm_up(rig);
}

CHECK_CASE(an_alias_inherits_the_other_direction, SELECTIVE, .op_flags = FI_COMPLETION)
{
	struct fid_ep *alias = open_alias(rig, FI_RECV | FI_COMPLETION);

	require(plain_call_completes(rig, alias));
	require_closed(alias);
}

/* The name to set is one that an endpoint has just given up, so it is free and of the right form.
 */
CHECK_CASE(setname_gives_an_endpoint_its_address, .untagged = true, .no_insert = true)
{
	struct fid_ep *old = rig->ep;
	char name[ADDR_ROOM];

	memcpy(name, rig->names[rig->rank], ADDR_ROOM);
	open_unbound(rig);
	rig_meet(rig); /* Or a new endpoint might draw the port that an old one gives up. */
	require_closed(old);
	require_offered(fi_setname(&rig->ep->fid, name, rig->name_len));
	require_ok(fi_ep_bind(rig->ep, &rig->av->fid, 0));
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_SEND | FI_RECV));
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	require(!memcmp(name, rig->names[rig->rank], ADDR_ROOM));
	rig_ping_pong(rig, 100, 2);
}

CHECK_CASE(setname_gives_a_listener_its_address, .untagged = true, .no_endpoint = true,
	   .types = ON_MSG)
{
	if (rig->rank) {
		struct fid_pep *old = rig->pep;

		require_ok(fi_passive_ep(rig->fabric, rig->info, &rig->pep, NULL));
		require_closed(old);
		require_offered(fi_setname(&rig->pep->fid, rig->names[1], rig->name_len));
		require_ok(fi_pep_bind(rig->pep, &rig->eq->fid, 0));
		require_ok(fi_listen(rig->pep));
	}
	rig_meet(rig);
	rig_connect(rig);
}

CHECK_CASE(a_refused_name_leaves_the_old_one, .ranks = 1, .weft_only = true)
{
	struct fid_ep *ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
	char before[ADDR_ROOM] = { 0 }, after[ADDR_ROOM] = { 0 };

	require_ok(fi_getname(&ep->fid, before, &(size_t){ ADDR_ROOM }));
	require_equal(fi_setname(&ep->fid, rig->names[0], rig->name_len), -FI_EADDRINUSE);
	require_equal(fi_setname(&ep->fid, rig->names[0], 1), -FI_EINVAL);
	require_equal(fi_setname(&ep->fid, NULL, rig->name_len), -FI_EINVAL);
	require_ok(fi_enable(ep));
	require_ok(fi_getname(&ep->fid, after, &(size_t){ ADDR_ROOM }));
	require(!memcmp(before, after, ADDR_ROOM));
	require_equal(fi_setname(&ep->fid, rig->names[0], rig->name_len), -FI_EOPBADSTATE);
}

static void set_minimum(struct rig *rig)
{
	require_offered(fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
				  &(size_t){ 4321 }, sizeof(size_t)));
}

CHECK_CASE(an_option_reads_as_it_was_set, .caps = FI_MULTI_RECV, .untagged = true,
	   .prepare = set_minimum)
{
	size_t value = 0, len = sizeof(value);

	require_ok(fi_getopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len));
	require(value == 4321 && len == sizeof(value));
}

CHECK_CASE(size_options_agree_with_the_offer, .ranks = 1, .untagged = true, .weft_only = true)
{
	const struct {
		int name;
		size_t value;
	} options[] = { { FI_OPT_TX_SIZE, rig->info->tx_attr->size },
			{ WEFT_OPT_MAX_MSG_SIZE, rig->info->ep_attr->max_msg_size },
			{ WEFT_OPT_INJECT_MSG_SIZE, rig->info->tx_attr->inject_size } };
	struct fid *fid = &rig->ep->fid;

	for (size_t i = 0; i < COUNT(options); i++) {
		size_t value = 0, len = sizeof(value);

		require_ok(fi_getopt(fid, FI_OPT_ENDPOINT, options[i].name, &value, &len));
		require_equal(value, options[i].value);
		require_ok(fi_setopt(fid, FI_OPT_ENDPOINT, options[i].name, &value, len));
		if (++value)
			require_equal(fi_setopt(fid, FI_OPT_ENDPOINT, options[i].name, &value, len),
				      -FI_EINVAL);
	}
}

static void try_unknown_options(struct rig *rig)
{
	struct fid *fid = &rig->ep->fid;
	size_t value = 0, len = sizeof(value);

	require_equal(fi_getopt(fid, FI_OPT_ENDPOINT, 9999, &value, &len), -FI_ENOPROTOOPT);
	require_equal(fi_setopt(fid, FI_OPT_ENDPOINT, 9999, &value, len), -FI_ENOPROTOOPT);
	require_equal(fi_getopt(fid, 9999, FI_OPT_MIN_MULTI_RECV, &value, &len), -FI_ENOPROTOOPT);
	require(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, len) < 0);
	if (!check_on_weft())
		return;
	require(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 1) < 0);
	require(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, len) < 0);
	len = 1;
	require_equal(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_RX_SIZE, &value, &len), -FI_ETOOSMALL);
}

CHECK_CASE(wrong_options_are_refused, .untagged = true, .prepare = try_unknown_options)
{
	rig_warm_up(rig);
}
