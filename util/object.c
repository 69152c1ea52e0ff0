/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/object.h"
#include "util/log.h"
#include "util/names.h"

void weft_object_init(struct weft_object *object, struct weft_object *parent,
		      enum fi_log_subsys subsys)
{
	object->log = (struct weft_log){ parent->log.provider, subsys };
	object->parent = parent;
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

void weft_log_bad_flags(const struct weft_log *log, const char *call, uint64_t flags)
{
	weft_log_warn(log, "%s does not take the flags [%s]", call,
		      weft_name(FI_TYPE_OP_FLAGS, flags));
}

ssize_t weft_nosys(void)
{
	weft_log_info(&weft_core_log, "a call was made that this provider does not offer");
	return -FI_ENOSYS;
}
