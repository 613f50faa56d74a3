// Protection domains and memory regions.
#include "dropin/objects.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace softhca::dropin {

namespace command = adapter::command;

SOFTHCA_VERB ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return object_or_null(__func__, [&]() -> Result<ibv_pd*> {
    SOFTHCA_TRY(require(context, "the context"));
    auto domain = std::make_unique<ProtectionDomain>();
    domain->context = context;
    const auto handle = Context::of(context).execute(command::AllocateDomain{});
    SOFTHCA_TRY(handle);
    return hand_over(domain, *handle);
  });
}

SOFTHCA_VERB int ibv_dealloc_pd(ibv_pd* pd) {
  return error_number(__func__, [&] { return destroy<command::FreeDomain>(pd); });
}

SOFTHCA_VERB ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length,
                                      std::uint64_t iova, unsigned access) {
  return object_or_null("ibv_reg_mr", [&]() -> Result<ibv_mr*> {
    auto region = std::make_unique<MemoryRegion>();
    const auto created = execute(
        pd, command::RegisterRegion{handle_of(pd), reinterpret_cast<std::uintptr_t>(address),
                                    length, iova, access});
    SOFTHCA_TRY(created);
    const std::uint32_t key = created->object->key.value();
    static_cast<ibv_mr&>(*region) = {.context = pd->context,
                                     .pd = pd,
                                     .addr = address,
                                     .length = length,
                                     .lkey = key,
                                     .rkey = key};
    return hand_over(region, created->handle);
  });
}

SOFTHCA_VERB ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, std::size_t length,
                                     std::uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

SOFTHCA_VERB ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
}

SOFTHCA_VERB int ibv_dereg_mr(ibv_mr* mr) {
  return error_number(__func__, [&] { return destroy<command::DeregisterRegion>(mr); });
}

}  // namespace softhca::dropin
