/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/base/log.h"
#include "util/info/names.h"
#include "util/object/object.h"

void weft_object_init(struct weft_object *object, struct weft_object *parent,
		      enum fi_log_subsys subsys)
{
	object->log = (struct weft_log){ parent->log.provider, subsys };
	object->parent = parent;
	object->is_lower = parent->is_lower;
}

void weft_object_publish(struct weft_object *object, struct fid *fid, size_t fclass,
			 const struct fi_ops *ops, void *context)
{
	*fid = (struct fid){ .fclass = fclass, .context = context, .ops = (struct fi_ops *)ops };
	if (object->parent)
		weft_object_hold(object->parent);
}

int weft_object_check_idle(struct weft_object *object, const char *what)
{
	size_t users = object->users;

	if (!users)
		return 0;
	return weft_refuse(&object->log, FI_EBUSY,
			   "cannot close the %s: open objects still hold it (%zu references)", what,
			   users);
}

int weft_object_free(struct weft_object *object, const char *what, void *block)
{
	int ret = weft_object_check_idle(object, what);

	if (ret)
		return ret;
	weft_object_fini(object);
	free(block);
	return 0;
}

void weft_log_bad_flags(const struct weft_log *log, const char *call, uint64_t flags)
{
	weft_log_warn(log, "%s does not take the flags [%s]", call,
		      weft_name(FI_TYPE_OP_FLAGS, flags));
}

#define ABSENT(feature, what)                                                        \
	ssize_t weft_no_##feature(void)                                              \
	{                                                                            \
		return weft_refuse(&weft_core_log, FI_ENOSYS, "not offered: " what); \
	}

ABSENT(bind, "binding anything to this object")
ABSENT(collectives, "collectives")
ABSENT(control, "fi_control on this object")
ABSENT(extensions, "fi_open_ops on this object")
ABSENT(size_left, "fi_tx_size_left and fi_rx_size_left")
