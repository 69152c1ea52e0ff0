/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part of Cray's uGNI interface that the model has. Names and types are uGNI's. Values and
 * layouts are the model's own, so a program must rely on neither.
 */
#ifndef ARIES_GNI_PUB_H
#define ARIES_GNI_PUB_H

#include <stdint.h>

#pragma GCC visibility push(default)

typedef enum {
	GNI_RC_SUCCESS,
	GNI_RC_NOT_DONE,
	GNI_RC_INVALID_PARAM,
	GNI_RC_ERROR_RESOURCE,
	GNI_RC_TIMEOUT,
	GNI_RC_PERMISSION_ERROR,
	GNI_RC_DESCRIPTOR_ERROR,
	GNI_RC_ALIGNMENT_ERROR,
	GNI_RC_INVALID_STATE,
	GNI_RC_NO_MATCH,
	GNI_RC_SIZE_ERROR,
	GNI_RC_TRANSACTION_ERROR,
	GNI_RC_ILLEGAL_OP,
	GNI_RC_ERROR_NOMEM,
} gni_return_t;

extern const char *gni_err_str[];

typedef struct aries_cdm *gni_cdm_handle_t;
typedef struct aries_nic *gni_nic_handle_t;
typedef struct aries_ep *gni_ep_handle_t;
typedef struct aries_cq *gni_cq_handle_t;
typedef uint64_t gni_cq_entry_t;
typedef uint32_t gni_cq_mode_t;

typedef struct {
	uint64_t qword1, qword2;
} gni_mem_handle_t;

typedef enum { GNI_DEVICE_GEMINI = 7, GNI_DEVICE_ARIES } gni_nic_device_t;

#define GNI_CDM_MODE_FAST_DATAGRAM_POLL 0x01U
#define GNI_CDM_MODE_FMA_SHARED 0x02U
#define GNI_CDM_MODE_FMA_SMALL_WINDOW 0x04U
#define GNI_CDM_MODE_FORK_PARTCOPY 0x08U
#define GNI_CDM_MODE_ERR_NO_KILL 0x10U
#define GNI_CDM_MODE_DUAL_EVENTS 0x20U

#define GNI_MEM_READWRITE 0x1U
#define GNI_MEM_READ_ONLY 0x2U

#define GNI_CQ_NOBLOCK 0x1U
#define GNI_CQ_BLOCKING 0x2U

#define GNI_CQ_EVENT_TYPE_POST 1U
#define GNI_CQ_EVENT_TYPE_SMSG 2U
#define GNI_CQ_GET_INST_ID(event) ((event)&0xffffffU)
#define GNI_CQ_GET_MSG_ID(event) ((event)&0xffffffU)
#define GNI_CQ_GET_TYPE(event) ((event) >> 24 & 3U)
#define GNI_CQ_STATUS_OK(event) (!((event) >> 26 & 7U))
#define GNI_CQ_OVERRUN(event) ((event) >> 29 & 1U)

#define GNI_DATAGRAM_MAXSIZE 128

typedef enum {
	GNI_POST_PENDING = 20,
	GNI_POST_REMOTE_DATA,
	GNI_POST_COMPLETED,
	GNI_POST_ERROR,
	GNI_POST_TIMEOUT,
	GNI_POST_TERMINATED,
} gni_post_state_t;

#define GNI_SMSG_MAX_SIZE 65535
#define GNI_SMSG_ANY_TAG 0xFF

typedef enum { GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT = 30 } gni_smsg_type_t;

typedef struct {
	gni_smsg_type_t msg_type;
	void *msg_buffer;
	uint32_t buff_size;
	gni_mem_handle_t mem_hndl;
	uint32_t mbox_offset;
	uint16_t mbox_maxcredit;
	uint32_t msg_maxsize;
} gni_smsg_attr_t;

typedef enum {
	GNI_POST_FMA_PUT = 40,
	GNI_POST_FMA_GET,
	GNI_POST_AMO,
	GNI_POST_RDMA_PUT,
	GNI_POST_RDMA_GET,
} gni_post_type_t;

#define GNI_CQMODE_GLOBAL_EVENT 0x1U
#define GNI_CQMODE_REMOTE_EVENT 0x2U
#define GNI_CQMODE_LOCAL_EVENT 0x4U

#define GNI_DLVMODE_PERFORMANCE 0x10U
#define GNI_DLVMODE_ADAPTIVE0 GNI_DLVMODE_PERFORMANCE
#define GNI_DLVMODE_ADAPTIVE1 0x11U
#define GNI_DLVMODE_ADAPTIVE2 0x12U
#define GNI_DLVMODE_ADAPTIVE3 0x13U
#define GNI_DLVMODE_MIN_HASH 0x14U
#define GNI_DLVMODE_NMIN_HASH 0x15U
#define GNI_DLVMODE_IN_ORDER 0x16U

#define GNI_RDMAMODE_FENCE 0x1U

/* Each operation comes plain, for 32 bits, fetching, and both. */
#define ARIES_AMO_FORMS(operation, number)                                                   \
	GNI_FMA_ATOMIC2_##operation = 0x100 + 4 * (number), GNI_FMA_ATOMIC2_##operation##_S, \
	GNI_FMA_ATOMIC2_F##operation, GNI_FMA_ATOMIC2_F##operation##_S

typedef enum {
	ARIES_AMO_FORMS(AND, 0),
	ARIES_AMO_FORMS(OR, 1),
	ARIES_AMO_FORMS(XOR, 2),
	ARIES_AMO_FORMS(SWAP, 3),
	ARIES_AMO_FORMS(AX, 4),
	ARIES_AMO_FORMS(CSWAP, 5),
	ARIES_AMO_FORMS(IADD, 6),
	ARIES_AMO_FORMS(IMIN, 7),
	ARIES_AMO_FORMS(IMAX, 8),
	ARIES_AMO_FORMS(FPADD, 9),
	ARIES_AMO_FORMS(FPMIN, 10),
	ARIES_AMO_FORMS(FPMAX, 11),
} gni_fma_cmd_type_t;

typedef struct {
	void *next_descr;
	uint64_t post_id, status;
	gni_post_type_t type;
	gni_fma_cmd_type_t amo_cmd;
	uint16_t cq_mode, dlvr_mode, rdma_mode;
	uint64_t local_addr;
	gni_mem_handle_t local_mem_hndl;
	uint64_t remote_addr;
	gni_mem_handle_t remote_mem_hndl;
	uint64_t length;
	gni_cq_handle_t src_cq_hndl;
	uint64_t first_operand, second_operand;
} gni_post_descriptor_t;

typedef struct {
	void *next_descr;
	gni_ep_handle_t ep_hndl;
	uint64_t length, remote_addr;
	gni_mem_handle_t remote_mem_hndl;
	uint64_t local_addr;
	gni_mem_handle_t local_mem_hndl;
} gni_ct_get_post_descriptor_t;

/* Its order differs from that of a GET's element, so that neither passes for the other. */
typedef struct {
	gni_mem_handle_t remote_mem_hndl;
	uint64_t remote_addr, local_addr, length;
	gni_ep_handle_t ep_hndl;
	void *next_descr;
} gni_ct_put_post_descriptor_t;

gni_return_t GNI_CdmCreate(uint32_t inst_id, uint8_t ptag, uint32_t cookie, uint32_t modes,
			   gni_cdm_handle_t *cdm);
gni_return_t GNI_CdmDestroy(gni_cdm_handle_t cdm);
gni_return_t GNI_CdmAttach(gni_cdm_handle_t cdm, uint32_t device_id, uint32_t *nic_addr,
			   gni_nic_handle_t *nic);
gni_return_t GNI_CdmGetNicAddress(uint32_t device_id, uint32_t *addr, uint32_t *cpu_id);
gni_return_t GNI_GetPtag(uint32_t device_id, uint32_t cookie, uint8_t *ptag);
gni_return_t GNI_GetDeviceType(gni_nic_device_t *type);

gni_return_t GNI_EpCreate(gni_nic_handle_t nic, gni_cq_handle_t source_cq, gni_ep_handle_t *ep);
gni_return_t GNI_EpDestroy(gni_ep_handle_t ep);
gni_return_t GNI_EpBind(gni_ep_handle_t ep, uint32_t remote_addr, uint32_t remote_id);
gni_return_t GNI_EpUnbind(gni_ep_handle_t ep);
gni_return_t GNI_EpSetEventData(gni_ep_handle_t ep, uint32_t local_event, uint32_t remote_event);

gni_return_t GNI_EpPostDataWId(gni_ep_handle_t ep, void *send, uint16_t send_len, void *recv,
			       uint16_t recv_size, uint64_t id);
gni_return_t GNI_PostDataProbeById(gni_nic_handle_t nic, uint64_t *id);
gni_return_t GNI_PostdataProbeWaitById(gni_nic_handle_t nic, uint32_t milliseconds, uint64_t *id);
gni_return_t GNI_EpPostDataTestById(gni_ep_handle_t ep, uint64_t id, gni_post_state_t *state,
				    uint32_t *remote_addr, uint32_t *remote_id);
gni_return_t GNI_EpPostDataCancelById(gni_ep_handle_t ep, uint64_t id);

gni_return_t GNI_MemRegister(gni_nic_handle_t nic, uint64_t addr, uint64_t len,
			     gni_cq_handle_t dest_cq, uint32_t flags, uint32_t vmdh_index,
			     gni_mem_handle_t *handle);
gni_return_t GNI_MemDeregister(gni_nic_handle_t nic, gni_mem_handle_t *handle);

gni_return_t GNI_CqCreate(gni_nic_handle_t nic, uint32_t entries, uint32_t delay_count,
			  gni_cq_mode_t mode, void (*handler)(gni_cq_entry_t *, void *),
			  void *context, gni_cq_handle_t *cq);
gni_return_t GNI_CqDestroy(gni_cq_handle_t cq);
gni_return_t GNI_CqGetEvent(gni_cq_handle_t cq, gni_cq_entry_t *event);
gni_return_t GNI_CqWaitEvent(gni_cq_handle_t cq, uint64_t milliseconds, gni_cq_entry_t *event);
gni_return_t GNI_GetCompleted(gni_cq_handle_t cq, gni_cq_entry_t event, gni_post_descriptor_t **pd);
gni_return_t GNI_CqErrorRecoverable(gni_cq_entry_t event, uint32_t *recoverable);
gni_return_t GNI_CqErrorStr(gni_cq_entry_t event, void *buf, uint32_t len);

gni_return_t GNI_PostFma(gni_ep_handle_t ep, gni_post_descriptor_t *pd);
gni_return_t GNI_PostRdma(gni_ep_handle_t ep, gni_post_descriptor_t *pd);
gni_return_t GNI_CtPostFma(gni_ep_handle_t ep, gni_post_descriptor_t *pd);

gni_return_t GNI_SmsgBufferSizeNeeded(gni_smsg_attr_t *attr, unsigned int *bytes);
gni_return_t GNI_SmsgInit(gni_ep_handle_t ep, gni_smsg_attr_t *local, gni_smsg_attr_t *remote);
gni_return_t GNI_SmsgSendWTag(gni_ep_handle_t ep, void *header, uint32_t header_len, void *data,
			      uint32_t data_len, uint32_t msg_id, uint8_t tag);
gni_return_t GNI_SmsgGetNextWTag(gni_ep_handle_t ep, void **message, uint8_t *tag);
gni_return_t GNI_SmsgRelease(gni_ep_handle_t ep);
gni_return_t GNI_SmsgSetMaxRetrans(gni_nic_handle_t nic, uint16_t count);

#pragma GCC visibility pop

#endif
