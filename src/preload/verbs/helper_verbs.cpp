// What libibverbs exports for librdmacm and other libraries, and declares in no public header.
#include <fcntl.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <utility>

#include "preload/verbs/verb.hpp"

namespace {

/// The two structures have the same fields, in another order.
template <typename To, typename From>
void copy_path_record(To& to, const From& from) {
  std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
  std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
  to.dlid = from.dlid;
  to.slid = from.slid;
  to.raw_traffic = static_cast<decltype(to.raw_traffic)>(from.raw_traffic);
  to.flow_label = from.flow_label;
  to.hop_limit = from.hop_limit;
  to.traffic_class = from.traffic_class;
  to.reversible = static_cast<decltype(to.reversible)>(from.reversible);
  to.numb_path = from.numb_path;
  to.pkey = from.pkey;
  to.sl = from.sl;
  to.mtu_selector = from.mtu_selector;
  to.mtu = from.mtu;
  to.rate_selector = from.rate_selector;
  to.rate = from.rate;
  to.packet_life_time_selector = from.packet_life_time_selector;
  to.packet_life_time = from.packet_life_time;
  to.preference = from.preference;
}

}  // namespace

SOFTHCA_VERB const char* ibv_get_sysfs_path() { return "/sys"; }

/// Returns the length of the text, which loses its last newline and must leave room for a zero.
SOFTHCA_VERB int ibv_read_sysfs_file(const char* directory, const char* name, char* text,
                                     std::size_t size) {
  std::array<char, PATH_MAX> path{};
  if (directory[0] == '\0' || size == 0 ||
      std::cmp_greater_equal(std::snprintf(path.data(), path.size(), "%s/%s", directory, name),
                             path.size())) {
    return -1;
  }
  const int file = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return -1;
  ssize_t length = read(file, text, size);
  close(file);
  if (length > 0 && text[length - 1] == '\n') --length;
  if (length < 0 || std::cmp_equal(length, size)) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}

SOFTHCA_VERB void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to, const ib_user_path_rec* from) {
  copy_path_record(*to, *from);
}

SOFTHCA_VERB void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, const ibv_sa_path_rec* from) {
  copy_path_record(*to, *from);
}

SOFTHCA_VERB void ibv_copy_ah_attr_from_kern(ibv_ah_attr* to, const ib_uverbs_ah_attr* from) {
  *to = {.grh = {.flow_label = from->grh.flow_label,
                 .sgid_index = from->grh.sgid_index,
                 .hop_limit = from->grh.hop_limit,
                 .traffic_class = from->grh.traffic_class},
         .dlid = from->dlid,
         .sl = from->sl,
         .src_path_bits = from->src_path_bits,
         .static_rate = from->static_rate,
         .is_global = from->is_global,
         .port_num = from->port_num};
  std::memcpy(&to->grh.dgid, from->grh.dgid, sizeof to->grh.dgid);
}

/// As in the stock library, `qp_state` is left as the caller set it.
SOFTHCA_VERB void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, const ib_uverbs_qp_attr* from) {
  to->cur_qp_state = static_cast<ibv_qp_state>(from->cur_qp_state);
  to->path_mtu = static_cast<ibv_mtu>(from->path_mtu);
  to->path_mig_state = static_cast<ibv_mig_state>(from->path_mig_state);
  to->qkey = from->qkey;
  to->rq_psn = from->rq_psn;
  to->sq_psn = from->sq_psn;
  to->dest_qp_num = from->dest_qp_num;
  to->qp_access_flags = from->qp_access_flags;
  to->cap = {from->max_send_wr, from->max_recv_wr, from->max_send_sge, from->max_recv_sge,
             from->max_inline_data};
  ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
  ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
  to->pkey_index = from->pkey_index;
  to->alt_pkey_index = from->alt_pkey_index;
  to->en_sqd_async_notify = from->en_sqd_async_notify;
  to->sq_draining = from->sq_draining;
  to->max_rd_atomic = from->max_rd_atomic;
  to->max_dest_rd_atomic = from->max_dest_rd_atomic;
  to->min_rnr_timer = from->min_rnr_timer;
  to->port_num = from->port_num;
  to->timeout = from->timeout;
  to->retry_cnt = from->retry_cnt;
  to->rnr_retry = from->rnr_retry;
  to->alt_port_num = from->alt_port_num;
  to->alt_timeout = from->alt_timeout;
}
