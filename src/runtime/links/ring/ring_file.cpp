#include "runtime/links/ring/ring_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/files.hpp"
#include "os/random.hpp"

namespace softhca::runtime {

using transport::Ring;

Result<Descriptor> make_ring_file() {
  if (largest_file_size() < sizeof(Ring)) {
    return refuse(EFBIG, refusal::SystemError{"make the shared memory of a ring within ulimit -f"});
  }
  auto file = Descriptor::from(memfd_create, "softhca ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (!file || ftruncate(file.get(), sizeof(Ring)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return system_error("make the shared memory of a ring");
  }
  return file;
}

Result<std::shared_ptr<Ring>> map_ring(const Descriptor& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || size != sizeof(Ring)) {
    return bad_value("the size of a peer's ring", size, "it is wrong, or not sealed");
  }
  void* memory = mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return system_error("map the shared memory of a ring");
  madvise(memory, sizeof(Ring), MADV_DONTFORK);
  return std::shared_ptr<Ring>{static_cast<Ring*>(memory),
                               [](Ring* ring) { munmap(ring, sizeof *ring); }};
}

Result<std::shared_ptr<Ring>> open_ring(PeerChannel& peer, Qpn reader) {
  auto file = make_ring_file();
  SOFTHCA_TRY(file);
  auto ring = map_ring(*file);
  SOFTHCA_TRY(ring);
  (*ring)->id = random_number() | 1;
  int error = peer.send(Topic::kRing, bytes_of(reader.value()), {}, std::move(*file));
  if (error == 0) error = peer.wait_while_stalled();
  if (error != 0) return refuse(error, refusal::SystemError{"hand a ring to the peer"});
  return ring;
}

}  // namespace softhca::runtime
