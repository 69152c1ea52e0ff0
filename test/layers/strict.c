/* SPDX-License-Identifier: BSD-2-Clause */
/* The strict provider's discovery and objects. It has only the calls that a layer needs. */
#include <stdio.h>

#include <rdma/providers/fi_prov.h>

#include "test/layers/strict.h"

#define MODES (FI_CONTEXT | FI_CONTEXT2)
#define MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define RMA_CAPS (FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define CAPS (FI_MSG | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM | RMA_CAPS)

static struct weft_list unpurged = { &unpurged, &unpurged }; /* Endpoints that events may name. */

int strict_complain(int err, const char *rule)
{
	fprintf(stderr, "strict: %s\n", rule);
	return -err;
}

void *strict_alloc(size_t size)
{
	void *bytes = calloc(1, size);

	if (!bytes)
		abort();
	return bytes;
}

bool strict_lacks(const char *feature)
{
	const char *list = getenv("STRICT_LACKS");

	return list && strstr(list, feature);
}

void strict_dress(struct fi_info *info)
{
	free(info->fabric_attr->prov_name);
	info->fabric_attr->prov_name = NULL;
	info->mode = info->tx_attr->mode = info->rx_attr->mode = MODES;
	info->domain_attr->mr_mode = MR_MODES;
	info->domain_attr->max_ep_srx_ctx = !strict_lacks("srx");
	info->ep_attr->max_msg_size = STRICT_MSG_MAX;
	info->tx_attr->inject_size = STRICT_INJECT_SIZE;
	info->tx_attr->size = STRICT_TX_SIZE;
	info->rx_attr->size = STRICT_RX_SIZE;
}

/* The same for tcp. The caller frees it. */
static struct fi_info *undressed(const struct fi_info *info)
{
	struct fi_info *inner = fi_dupinfo(info);

	if (!inner)
		abort();
	free(inner->fabric_attr->prov_name);
	inner->fabric_attr->prov_name = strdup("tcp");
	inner->fabric_attr->prov_version = 0;
	inner->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
	return inner;
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	struct fi_info *below;
	int ret;

	if (!hints || hints->ep_attr->type != FI_EP_MSG || hints->caps & ~CAPS ||
	    (hints->caps & RMA_CAPS && strict_lacks("rma")) || MODES & ~hints->mode ||
	    MR_MODES & ~hints->domain_attr->mr_mode)
		return -FI_ENODATA;
	below = undressed(hints);
	ret = fi_getinfo(version, node, service, flags & (FI_SOURCE | FI_NUMERICHOST), below, info);
	fi_freeinfo(below);
	for (struct fi_info *at = ret ? NULL : *info; at; at = at->next)
		strict_dress(at);
	return ret;
}

static int close_object(struct fid *fid)
{
	struct object *object = object_of(fid);
	bool purges = !object->connected || !strict_lacks("purging");
	int ret;

	if (!weft_list_empty(&object->children))
		return strict_complain(FI_EBUSY, "an object was leaked: its parent is closing");
	if (object->users)
		return strict_complain(FI_EBUSY, "a region was closed while an operation uses it");
	if (fid->fclass == FI_CLASS_EP && !object->connected && strict_lacks("purging"))
		strict_complain(0, "a connect was given up, as if for an earlier endpoint's event");
	if (object->cq_bound && fid->fclass == FI_CLASS_EP)
		strict_pump(object->parent);
	ret = fi_close(object->inner);
	if (ret)
		return strict_complain(-ret, "an object was closed while another is bound to it");
	weft_list_remove(&object->sibling);
	if (fid->fclass == FI_CLASS_CQ)
		object->parent->cq_bound = NULL;
	if (fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_SRX_CTX ||
	    fid->fclass == FI_CLASS_PEP)
		strict_forget(object, purges);
	weft_list_for_each(node, &object->held)
		free(node);
	if (purges)
		free(object);
	else
		weft_list_append(unpurged.next, &object->sibling);
	return 0;
}

static int bind_object(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct fid *inner = object_of(fid)->inner;

	if (other->fclass == FI_CLASS_CQ)
		object_of(fid)->cq_bound = object_of(other);
	if (other->fclass == FI_CLASS_EQ)
		object_of(fid)->eq_bound = object_of(other);
	return inner->ops->bind(inner, object_of(other)->inner, flags);
}

static int control(struct fid *fid, int command, void *arg)
{
	return fi_control(object_of(fid)->inner, command, arg);
}

static struct object *object_new(void *parent, size_t fclass, void *context)
{
	static struct fi_ops ops = {
		.size = sizeof(ops), .close = close_object, .bind = bind_object, .control = control
	};
	struct object *object =
		fclass == FI_CLASS_EP && !weft_list_empty(&unpurged) ?
			memset(child_of(weft_list_pop(&unpurged)), 0, sizeof(*object)) :
			strict_alloc(sizeof(*object));
	const char *seed = getenv("STRICT_SEED");

	object->fid = (struct fid){ fclass, context, &ops };
	object->parent = parent;
	object->seed = (unsigned int)(fclass + 100 * strtoul(seed ? seed : "", NULL, 10));
	weft_list_init(&object->sibling);
	weft_list_init(&object->children);
	weft_list_init(&object->held);
	weft_list_init(&object->posted);
	return object;
}

/* Finish an object, given what opening tcp's returned. @out points to a pointer of its type. */
static int opened(struct object *object, int ret, void *out)
{
	if (ret) {
		free(object);
		return ret;
	}
	if (object->parent)
		weft_list_append(&object->parent->children, &object->sibling);
	*(void **)out = object;
	return 0;
}

static int cm_getname(struct fid *fid, void *addr, size_t *len)
{
	return fi_getname(object_of(fid)->inner, addr, len);
}

static int cm_connect(struct fid_ep *ep, const void *addr, const void *data, size_t len)
{
	object_of(ep)->initiated = true;
	return fi_connect(object_of(ep)->inner, addr, data, len);
}

static int cm_listen(struct fid_pep *pep)
{
	return fi_listen(object_of(pep)->inner);
}

static int cm_accept(struct fid_ep *ep, const void *data, size_t len)
{
	return fi_accept(object_of(ep)->inner, data, len);
}

static int cm_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t len)
{
	return fi_reject(object_of(pep)->inner, handle, data, len);
}

static int cm_shutdown(struct fid_ep *ep, uint64_t flags)
{
	if (object_of(ep)->initiated && object_of(ep)->ends_with_inject &&
	    strict_lacks("lingering"))
		strict_complain(0, "a shutdown may drop the inject before it");
	return fi_shutdown(object_of(ep)->inner, flags);
}

static struct fi_ops_cm cm_ops = { .size = sizeof(cm_ops),
				   .getname = cm_getname,
				   .connect = cm_connect,
				   .listen = cm_listen,
				   .accept = cm_accept,
				   .reject = cm_reject,
				   .shutdown = cm_shutdown };

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
			 void *context)
{
	struct object *ep = object_new(domain, FI_CLASS_EP, context);
	struct fi_info *below = undressed(info);
	int ret = fi_endpoint(ep->parent->inner, below, (struct fid_ep **)&ep->inner, ep);

	fi_freeinfo(below);
	ep->ep.cm = &cm_ops;
	ep->ep.msg = &strict_msg_ops;
	ep->ep.rma = strict_lacks("rma") ? NULL : &strict_rma_ops;
	return opened(ep, ret, out);
}

static int open_srx(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **out,
		    void *context)
{
	struct object *srx;

	if (strict_lacks("srx"))
		return strict_complain(FI_ENOSYS, "it offers no shared receive context");
	srx = object_new(domain, FI_CLASS_SRX_CTX, context);
	srx->ep.msg = &strict_msg_ops;
	return opened(srx,
		      fi_srx_context(srx->parent->inner, attr, (struct fid_ep **)&srx->inner, srx),
		      out);
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
		   void *context)
{
	struct object *cq;
	int ret;

	if (object_of(domain)->cq_bound || attr->format != FI_CQ_FORMAT_MSG ||
	    (attr->wait_obj != FI_WAIT_NONE && strict_lacks("wait")))
		return -FI_ENOSYS;
	cq = object_new(domain, FI_CLASS_CQ, context);
	cq->cq.ops = &strict_cq_ops;
	ret = fi_cq_open(cq->parent->inner, attr, (struct fid_cq **)&cq->inner, cq);
	cq->parent->cq_bound = ret ? NULL : cq;
	return opened(cq, ret, out);
}

static int open_region(struct fid *domain, const void *buf, size_t len, uint64_t access,
		       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
		       void *context)
{
	struct object *mr;
	int ret;

	if ((access & (FI_REMOTE_READ | FI_REMOTE_WRITE) && strict_lacks("exposing")) ||
	    (access & (FI_READ | FI_WRITE) && strict_lacks("borrowing")))
		return -FI_ENOMEM;
	mr = object_new(domain, FI_CLASS_MR, context);
	mr->base = (uintptr_t)buf;
	mr->len = len;
	mr->access = access;
	mr->mr.mem_desc = mr;
	ret = fi_mr_reg(mr->parent->inner, buf, len, access, offset, 0, flags,
			(struct fid_mr **)&mr->inner, mr);
	mr->mr.key = ret ? 0 : fi_mr_key(mr->inner);
	return opened(mr, ret, out);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
		       void *context)
{
	static struct fi_ops_domain ops = { .size = sizeof(ops),
					    .cq_open = open_cq,
					    .endpoint = open_endpoint,
					    .srx_ctx = open_srx };
	static struct fi_ops_mr mr_ops = { .size = sizeof(mr_ops), .reg = open_region };
	struct object *domain = object_new(fabric, FI_CLASS_DOMAIN, context);
	struct fi_info *below = undressed(info);
	int ret = fi_domain(domain->parent->inner, below, (struct fid_domain **)&domain->inner,
			    domain);

	fi_freeinfo(below);
	domain->domain.ops = &ops;
	domain->domain.mr = &mr_ops;
	return opened(domain, ret, out);
}

static int open_passive(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **out,
			void *context)
{
	struct object *pep = object_new(fabric, FI_CLASS_PEP, context);
	struct fi_info *below = undressed(info);
	int ret = fi_passive_ep(pep->parent->inner, below, (struct fid_pep **)&pep->inner, pep);

	fi_freeinfo(below);
	pep->pep.cm = &cm_ops;
	return opened(pep, ret, out);
}

static int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
		   void *context)
{
	struct object *eq;

	if (attr->wait_obj != FI_WAIT_NONE && strict_lacks("wait"))
		return -FI_ENOSYS;
	eq = object_new(fabric, FI_CLASS_EQ, context);
	eq->eq.ops = &strict_eq_ops;
	return opened(eq, fi_eq_open(eq->parent->inner, attr, (struct fid_eq **)&eq->inner, eq),
		      out);
}

static int trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	struct fid *inner[2];

	if (count > 2)
		return -FI_ENOSYS;
	for (int i = 0; i < count; i++) {
		if (!weft_list_empty(&object_of(fids[i])->held))
			return -FI_EAGAIN;
		inner[i] = object_of(fids[i])->inner;
	}
	return fi_trywait(object_of(fabric)->inner, inner, count);
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
	static struct fi_ops_fabric ops = { .size = sizeof(ops),
					    .domain = open_domain,
					    .passive_ep = open_passive,
					    .eq_open = open_eq,
					    .trywait = trywait };
	struct object *fabric = object_new(NULL, FI_CLASS_FABRIC, context);
	struct fi_fabric_attr below = { .name = attr->name,
					.prov_name = "tcp",
					.api_version = attr->api_version };

	fabric->fabric.ops = &ops;
	return opened(fabric, fi_fabric(&below, (struct fid_fabric **)&fabric->inner, fabric), out);
}

struct fi_provider *fi_prov_ini(void);
struct fi_provider *fi_prov_ini(void)
{
	static struct fi_provider strict = { .version = FI_VERSION(1, 0),
					     .fi_version = FI_VERSION(1, 17),
					     .name = "strict",
					     .getinfo = getinfo,
					     .fabric = open_fabric };

	return &strict;
}
