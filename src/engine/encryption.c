/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint's links need in order to encrypt, which is theirs to do. */
#include "src/engine/engine.h"
#include "src/engine/process.h"

int encryption_open(struct engine *engine)
{
	const char *text = weft_setting_text(&weft_key_setting);
	struct weft_encryption *own = &engine->own_encryption;
	const struct weft_ep *ep = engine->conn.wires.ep;
	struct iovec key = { 0 };
	uint64_t setting;

	engine->encryption = ep->fabric->encryption ? ep->fabric->encryption : own;
	if (engine->encryption != own)
		return 0;
	if (weft_setting_number(&weft_encrypt_setting, &setting))
		return -FI_EINVAL;
	own->setting = (enum weft_encrypt)setting;
	if (ep->kind != WEFT_EP_HUB)
		key = weft_ep_auth_key(ep->info, ep->domain);
	if (!key.iov_len && text)
		key = (struct iovec){ (void *)text, strlen(text) };
	if (!key.iov_len)
		return 0;
	own->job_key.iov_base = malloc(key.iov_len);
	if (!own->job_key.iov_base)
		return -FI_ENOMEM;
	own->job_key.iov_len = key.iov_len;
	memcpy(own->job_key.iov_base, key.iov_base, key.iov_len);
	return 0;
}

void encryption_close(struct engine *engine)
{
	struct iovec key = engine->own_encryption.job_key;

	if (key.iov_len)
		explicit_bzero(key.iov_base, key.iov_len);
	free(key.iov_base);
}
