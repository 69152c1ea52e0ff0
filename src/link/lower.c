/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects of the provider under a layer, and sleeping on them. */
#include <weft/net.h>

#include "src/link/link.h"
#include "util/ep/domain.h"
#include "util/queue/progress_set.h"
#include "util/queue/wait.h"

#define CQ_SIZE 4096
#define NAP WEFT_MSEC /* Between polls of a provider that has no descriptor to sleep on. */
#define KEY_TRIES 16

int weft_lower_check(struct weft_lower *lower, const char *call, int ret)
{
	if (ret < 0)
		weft_log_warn(&lower->link->log, "%s of %s: %s", call, lower->link->lower,
			      weft_strerror(ret));
	return ret;
}

/* With no address to go by, the endpoint's domain is the one that was meant. */
static int find_info(struct weft_lower *lower, enum fi_ep_type type, const union weft_addr *name)
{
	const struct fi_info *upper = weft_ep_info(lower->link->ep);
	struct weft_query query = { .lower = lower->link->lower };
	struct fi_info *answers = NULL, *best;
	int ret;

	if (!weft_is_zero(name, sizeof(*name))) {
		query.src = name;
		query.src_len = sizeof(*name);
	}
	ret = layer_ask(&query, type, &answers);
	if (ret == -FI_ENODATA && type == FI_EP_DGRAM)
		ret = layer_ask(&query, FI_EP_RDM, &answers);
	if (ret)
		return weft_refuse(&lower->link->log, -ret, "%s", query.why);
	for (best = answers; best; best = best->next)
		if (best->domain_attr->name &&
		    !strcmp(best->domain_attr->name, upper->domain_attr->name))
			break;
	lower->info = weft_core_info_copy(best ? best : answers, WEFT_ABI_NEWEST);
	weft_info_free(answers);
	return lower->info ? 0 : -FI_ENOMEM;
}

static int open_queues(struct weft_lower *lower, enum fi_ep_type type, enum fi_wait_obj wait_obj)
{
	struct fi_cq_attr cq = { .size = CQ_SIZE,
				 .format = lower->has_immediates ? FI_CQ_FORMAT_DATA :
								   FI_CQ_FORMAT_MSG,
				 .wait_obj = wait_obj };
	struct fi_eq_attr eq = { .wait_obj = wait_obj };
	int ret = lower->cq ? 0 : fi_cq_open(lower->domain, &cq, &lower->cq, NULL);

	return ret || type != FI_EP_MSG ? ret : fi_eq_open(lower->fabric, &eq, &lower->eq, NULL);
}

/* The link's next poll does the work. */
static void wake(struct weft_watch *watch, uint32_t events)
{
	weft_container_of(watch, struct weft_lower_watch, watch)->link->polled = true;
}

int weft_lower_open(struct weft_lower *lower, struct weft_link *link, enum fi_ep_type type,
		    const union weft_addr *name)
{
	int ret;

	lower->link = link;
	link->polled = true;
	link->patience = UINT32_MAX - 1;
	ret = find_info(lower, type, name);
	if (!ret)
		ret = weft_lower_check(lower, "fi_fabric",
				       weft_registry_ops.fabric(lower->info->fabric_attr,
								WEFT_ABI_NEWEST, &lower->fabric,
								NULL));
	if (ret)
		return ret;
	lower->has_immediates = type == FI_EP_MSG && lower->info->caps & FI_RMA &&
				lower->info->mode & FI_RX_CQ_DATA &&
				lower->info->domain_attr->cq_data_size >= sizeof(uint32_t);
	weft_fabric_mark_lower(lower->fabric, link->encryption);
	ret = weft_lower_check(lower, "fi_domain",
			       fi_domain(lower->fabric, lower->info, &lower->domain, NULL));
	if (ret)
		return ret;
	ret = open_queues(lower, type, FI_WAIT_FD);
	lower->can_wait = !ret;
	if (ret && ret != -FI_ENOMEM && ret != -FI_EMFILE)
		ret = open_queues(lower, type, FI_WAIT_NONE);
	return weft_lower_check(lower, "opening the queues", ret);
}

/* What the descriptor of @queue mirrors, or NULL if the queue is not the util layer's. */
static struct weft_watch_set *mirrored_by(struct fid *queue)
{
	struct weft_progress_set *set = weft_progress_set_of(queue);

	return set ? &set->wait->watched : NULL;
}

static int watch_queue(struct weft_lower *lower, struct weft_lower_watch *own, struct fid *queue)
{
	struct weft_watch_set *mirrored = mirrored_by(queue);
	struct weft_loop *loop = lower->link->loop;
	int ret = fi_control(queue, FI_GETWAIT, &own->watch.fd);

	own->link = lower->link;
	own->watch.ready = wake;
	if (ret)
		return ret;
	return mirrored ? weft_loop_watch_mirror(loop, &own->watch, mirrored) :
			  weft_loop_watch(loop, &own->watch, EPOLLIN);
}

static void unwatch_queue(struct weft_lower *lower, struct weft_lower_watch *own, struct fid *queue)
{
	if (own->watch.events && mirrored_by(queue))
		weft_loop_unwatch_mirror(lower->link->loop, &own->watch, mirrored_by(queue));
	else
		weft_loop_watch(lower->link->loop, &own->watch, 0);
}

void weft_lower_close(struct weft_lower *lower)
{
	unwatch_queue(lower, &lower->watches[0], (struct fid *)lower->cq);
	unwatch_queue(lower, &lower->watches[1], (struct fid *)lower->eq);
	weft_timer_stop(lower->link->loop, &lower->nap);
	if (lower->cq)
		fi_close(&lower->cq->fid);
	if (lower->domain)
		fi_close(&lower->domain->fid);
	if (lower->eq)
		fi_close(&lower->eq->fid);
	if (lower->fabric)
		fi_close(&lower->fabric->fid);
	weft_info_free(lower->info);
}

bool weft_lower_import(struct weft_lower *lower, const void *bytes, size_t len,
		       union weft_addr *addr)
{
	return layer_import(lower->info, bytes, len, addr);
}

int weft_lower_name(struct weft_lower *lower, struct fid *fid, union weft_addr *name)
{
	union weft_sockaddr own = { 0 }, best;
	size_t len = sizeof(own.addr);
	int ret = weft_lower_check(lower, "fi_getname", fi_getname(fid, &own, &len));

	if (ret)
		return ret;
	/* No peer can connect to a wildcard. */
	if (weft_layer_addr_format(lower->info) == weft_sockaddr_format_of(&own) &&
	    weft_sockaddr_is_wildcard(&own) &&
	    !weft_net_find_local(&own, &(struct weft_setting){ .name = "" }, &best))
		own = best;
	if (!weft_lower_import(lower, &own, len, name))
		return weft_refuse(&lower->link->log, FI_EINVAL,
				   "the addresses of %s are too long, or not in its own format",
				   lower->link->lower);
	return 0;
}

/* A watched descriptor makes each delivery dearer, so none is before the first sleep. */
int weft_lower_arm(struct weft_lower *lower)
{
	struct fid *fids[] = { &lower->cq->fid, lower->eq ? &lower->eq->fid : NULL };
	int count = lower->eq ? 2 : 1, ret = 0;

	for (int i = 0; i < count && lower->can_wait; i++)
		lower->can_wait = lower->watches[i].watch.events ||
				  !watch_queue(lower, &lower->watches[i], fids[i]);
	if (lower->can_wait)
		ret = fi_trywait(lower->fabric, fids, count);
	if (ret == -FI_EAGAIN) {
		lower->link->polled = true;
		return ret;
	}
	if (ret || !lower->can_wait)
		weft_timer_start(lower->link->loop, &lower->nap, NAP);
	return 0;
}

void weft_lower_rest(struct weft_lower *lower)
{
	struct weft_link *link = lower->link;

	if (!link->is_alone && !link->parent && !weft_lower_arm(lower) && !lower->nap.due)
		link->polled = false;
}

int weft_lower_register(struct weft_lower *lower, void *base, size_t len, uint64_t access,
			struct fid_mr **mr)
{
	const struct fi_domain_attr *attr = lower->info->domain_attr;
	size_t unused_bits = 64 - 8 * weft_min(weft_max(attr->mr_key_size, 1), 8);
	int ret = -FI_ENOKEY;

	for (int i = 0; i < KEY_TRIES && ret == -FI_ENOKEY; i++) {
		uint64_t key = 0;

		if (!(attr->mr_mode & FI_MR_PROV_KEY))
			weft_random(&key, sizeof(key));
		ret = fi_mr_reg(lower->domain, base, len, access, 0, key >> unused_bits, 0, mr,
				NULL);
	}
	return weft_lower_check(lower, "fi_mr_reg", ret);
}
