/* Direct verbs of softhca: choosing and watching a queue pair's congestion control.
 *
 * There is no library to link. Under `softhca run` these functions find the preloaded one;
 * anywhere else they fail with EOPNOTSUPP, so one binary also runs on real adapters.
 * (Before glibc 2.34, link with -ldl.) */
#ifndef SOFTHCADV_H
#define SOFTHCADV_H

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

enum softhcadv_cc {
  SOFTHCADV_CC_DCQCN = 0,
  SOFTHCADV_CC_LDCP = 1,
  SOFTHCADV_CC_HC3 = 2, /* Unpublished, and so never supported. */
  SOFTHCADV_CC_DIP = 3,
  SOFTHCADV_CC_SWIFT = 4,
  SOFTHCADV_CC_NONE = 5
};

struct softhcadv_device_attr {
  /* Has the bit (1 << algorithm) for each that the firmware offers. */
  uint32_t cc_mask;
  /* What a QP gets that asks for none: that of `--cc`, or else the firmware's. */
  uint32_t default_cc;
};

enum softhcadv_qp_init_attr_mask { SOFTHCADV_QP_INIT_ATTR_CC = 1 << 0 };

struct softhcadv_qp_init_attr {
  /* Which of the fields below count. */
  uint64_t comp_mask;
  uint32_t cc;
};

struct softhcadv_cc_state {
  uint32_t cc;
  /* 1 if the QP sends over UDP. Shared memory needs no control, and all below is then 0. */
  uint32_t is_active;
  /* 0 while no rate is imposed. */
  uint64_t rate_bps;
  /* Below 1, single packets are paced to that many in a round trip. */
  double window_packets;
  /* The latest that was measured. */
  uint64_t round_trip_ns;
  /* These count from when the QP was connected. A CNP is a congestion notification packet. */
  uint64_t marks_received;
  uint64_t cnps_sent;
  uint64_t cnps_received;
  uint64_t resent_packets;
};

/* Private to this header. It passes the sizes of structures so that they can grow. */
struct softhcadv_private_table {
  int (*query_device)(struct ibv_context*, struct softhcadv_device_attr*, size_t);
  struct ibv_qp* (*create_qp)(struct ibv_context*, struct ibv_qp_init_attr_ex*,
                              const struct softhcadv_qp_init_attr*);
  int (*query_qp_cc)(struct ibv_qp*, struct softhcadv_cc_state*, size_t);
};

static inline const struct softhcadv_private_table* softhcadv_private_find_table(void) {
  /* A null handle is RTLD_DEFAULT, which strict C does not declare. */
  return (const struct softhcadv_private_table*)dlsym(NULL, "softhcadv_table_1");
}

/* Whether the program runs under softhca. */
static inline bool softhcadv_is_supported(void) { return softhcadv_private_find_table() != NULL; }

/* Returns 0 or an error number. */
static inline int softhcadv_query_device(struct ibv_context* context,
                                         struct softhcadv_device_attr* attr) {
  const struct softhcadv_private_table* table = softhcadv_private_find_table();
  return table ? table->query_device(context, attr, sizeof *attr) : EOPNOTSUPP;
}

/* As ibv_create_qp_ex(). The choice is fixed for the QP's life, and its peer need not agree.
 * Returns null with errno set to
 *   EINVAL      for an unknown algorithm or bit of comp_mask;
 *   EOPNOTSUPP  for an algorithm outside cc_mask, any but DCQCN on UD, or LDCP or Swift on UC. */
static inline struct ibv_qp* softhcadv_create_qp(struct ibv_context* context,
                                                 struct ibv_qp_init_attr_ex* qp_attr,
                                                 const struct softhcadv_qp_init_attr* attr) {
  const struct softhcadv_private_table* table = softhcadv_private_find_table();
  if (table) return table->create_qp(context, qp_attr, attr);
  errno = EOPNOTSUPP;
  return NULL;
}

/* Returns 0 or an error number. */
static inline int softhcadv_query_qp_cc(struct ibv_qp* qp, struct softhcadv_cc_state* state) {
  const struct softhcadv_private_table* table = softhcadv_private_find_table();
  return table ? table->query_qp_cc(qp, state, sizeof *state) : EOPNOTSUPP;
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
