/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_open(). Its one service is "logging", through which an application takes the log's lines. */
#include <stdlib.h>
#include <string.h>

#include "src/core/core.h"
#include "util/base/log.h"
#include "util/object/object.h"

static int stop_import(struct fid *fid)
{
	weft_log_redirect(NULL);
	return 0;
}

static int import_logger(struct fid *fid, struct fid *imported, uint64_t flags)
{
	static const struct fi_ops imported_ops = { WEFT_FID_OPS(stop_import), WEFT_NO_BIND,
						    WEFT_NO_CONTROL };
	const struct fi_ops_log *ops =
		imported && imported->fclass == FI_CLASS_LOG ?
			weft_container_of(imported, struct fid_logging, fid)->ops :
			NULL;

	if (flags || !ops || ops->size < sizeof(*ops))
		return weft_refuse(&weft_core_log, FI_EINVAL,
				   "that is not a logger, or flags are set");
	if (!weft_log_redirect(ops))
		return weft_refuse(&weft_core_log, FI_EALREADY, "a logger is imported already");
	imported->ops = (struct fi_ops *)&imported_ops;
	return 0;
}

static int close_service(struct fid *fid)
{
	free(fid);
	return 0;
}

int weft_core_open(uint32_t version, const char *name, uint64_t flags, struct fid **fid,
		   void *context)
{
	static const struct fi_ops ops = { WEFT_FID_OPS(close_service), .bind = import_logger,
					   WEFT_NO_CONTROL };
	struct fid_logging *service;

	if (!name || !fid)
		return weft_refuse_null(&weft_core_log, "fi_open", "name or fid");
	if (version > WEFT_API_VERSION || strcasecmp(name, "logging") != 0)
		return -FI_ENOSYS;
	if (weft_check_flags(&weft_core_log, "fi_open", flags, 0))
		return -FI_EBADFLAGS;
	service = calloc(1, sizeof(*service));
	if (!service)
		return -FI_ENOMEM;
	service->fid = (struct fid){ FI_CLASS_LOG, context, (struct fi_ops *)&ops };
	*fid = &service->fid;
	return 0;
}
