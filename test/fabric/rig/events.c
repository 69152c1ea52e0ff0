/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections, and their events. */
#include "test/fabric/check.h"

static void take_error(struct rig *rig, struct event *event)
{
	struct fi_eq_err_entry error = { .err_data = event->data,
					 .err_data_size = sizeof(event->data) };

	require(fi_eq_readerr(rig->eq, &error, 0) > 0);
	require(error.err > 0 && error.err_data_size <= sizeof(event->data));
	event->err = error.err;
	event->fid = error.fid;
	event->len = error.err_data_size;
}

bool rig_next_event(struct rig *rig, struct event *event, int timeout)
{
	enum fi_wait_obj wait_obj = rig->check->eq_wait_obj;
	union {
		struct fi_eq_cm_entry entry;
		char room[sizeof(struct fi_eq_cm_entry) + sizeof(event->data)];
	} buf;
	ssize_t ret;

	*event = (struct event){ 0 };
	if (timeout &&
	    (wait_obj == FI_WAIT_FD || wait_obj == FI_WAIT_POLLFD || wait_obj == FI_WAIT_SET)) {
		rig_sleep_on(rig, &rig->eq->fid, wait_obj, timeout);
		timeout = 0;
	}
	ret = timeout ? fi_eq_sread(rig->eq, &event->kind, &buf, sizeof(buf), timeout, 0) :
			fi_eq_read(rig->eq, &event->kind, &buf, sizeof(buf), 0);
	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		take_error(rig, event);
		return true;
	}
	require(ret >= (ssize_t)sizeof(buf.entry));
	event->fid = buf.entry.fid;
	event->info = event->kind == FI_CONNREQ ? buf.entry.info : NULL;
	event->len = (size_t)ret - sizeof(buf.entry);
	memcpy(event->data, buf.room + sizeof(buf.entry), event->len);
	return true;
}

struct event rig_expect(struct rig *rig, uint32_t kind, const struct fid *fid)
{
	struct event event;

	while (!rig_next_event(rig, &event, -1))
		;
	require_ok(event.err);
	require_equal(event.kind, kind);
	require(!fid || event.fid == fid);
	require(kind != FI_CONNREQ || (event.info && event.info->handle));
	return event;
}

struct fid_pep *rig_listen(struct rig *rig, struct fi_info *info)
{
	struct fid_pep *pep;

	require_ok(fi_passive_ep(rig->fabric, info, &pep, NULL));
	require_ok(fi_pep_bind(pep, &rig->eq->fid, 0));
	require_ok(fi_listen(pep));
	return pep;
}

struct fi_info *rig_begin_connection(struct rig *rig)
{
	return rig->rank ? rig_expect(rig, FI_CONNREQ, &rig->pep->fid).info : rig->info;
}

void rig_end_connection(struct rig *rig, struct fid_ep *ep, struct fi_info *info)
{
	if (rig->rank) {
		require_ok(fi_accept(ep, NULL, 0));
		fi_freeinfo(info);
	} else {
		require_ok(fi_connect(ep, rig->names[1], NULL, 0));
	}
	rig_expect(rig, FI_CONNECTED, &ep->fid);
}

void rig_connect(struct rig *rig)
{
	struct fi_info *info = rig_begin_connection(rig);

	rig_open_endpoint(rig, info);
	rig_end_connection(rig, rig->ep, info);
}
