// Protection domains, thread domains, and the parent domains that combine the two.
#include "preload/verbs/context.hpp"
#include "preload/verbs/extended_verbs.hpp"

namespace softhca::preload {
namespace {

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* wanted) noexcept {
  return object_or_null("ibv_alloc_td", [&]() -> Result<ibv_td*> {
    SOFTHCA_TRY(require(wanted, "the attributes"));
    SOFTHCA_TRY(check_mask("comp_mask", wanted->comp_mask, 0));
    auto domain = std::make_unique<ThreadDomain>();
    domain->context = context;
    const auto handle = Context::of(context).execute(command::AllocateThreadDomain{});
    SOFTHCA_TRY(handle);
    return hand_over(domain, *handle);
  });
}

int dealloc_td(ibv_td* td) noexcept {
  return error_number("ibv_dealloc_td", [&] { return destroy<command::FreeThreadDomain>(td); });
}

/// The program's allocators are for memory that an adapter must reach, and there is none. The
/// manual lets a provider leave them uncalled.
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* wanted) noexcept {
  return object_or_null("ibv_alloc_parent_domain", [&]() -> Result<ibv_pd*> {
    constexpr std::uint32_t kAllowsUnprotectedMemory = 1 << 2;
    SOFTHCA_TRY(require(wanted, "the attributes"));
    SOFTHCA_TRY(check_mask("comp_mask", wanted->comp_mask,
                           IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                               IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | kAllowsUnprotectedMemory));
    auto domain = std::make_unique<ProtectionDomain>();
    domain->context = context;
    domain->is_single_threaded = wanted->td != nullptr;
    const auto handle = Context::of(context).execute(
        command::AllocateParentDomain{handle_of(wanted->pd), handle_if_given(wanted->td)});
    SOFTHCA_TRY(handle);
    return hand_over(domain, *handle);
  });
}

}  // namespace

void install_domain_verbs(verbs_context& context) {
  context.alloc_td = alloc_td;
  context.dealloc_td = dealloc_td;
  context.alloc_parent_domain = alloc_parent_domain;
}

SOFTHCA_VERB ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const void* caller = __builtin_return_address(0);
  return object_or_null(__func__, [&]() -> Result<ibv_pd*> {
    SOFTHCA_TRY(require(context, "the context"));
    auto domain = std::make_unique<ProtectionDomain>();
    domain->context = context;
    domain->allocator = caller;
    const auto handle = Context::of(context).execute(command::AllocateDomain{});
    SOFTHCA_TRY(handle);
    return hand_over(domain, *handle);
  });
}

SOFTHCA_VERB int ibv_dealloc_pd(ibv_pd* pd) {
  return error_number(__func__, [&] { return destroy<command::FreeDomain>(pd); });
}

}  // namespace softhca::preload
