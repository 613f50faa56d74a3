// How connections become paths, and paths sessions.
#include "rtrs/server_sessions.hpp"

namespace softhca::rtrs {
namespace {

/// softhca lets an id listen for the clients on its own host even if other hosts cannot reach it,
/// unless it is asked with this option. Linux knows no such option, and no such listener.
void require_other_hosts(rdma_cm_id& id, const std::string& what) {
  constexpr int kSofthcaLevel = 0x5348;
  constexpr int kRequireOtherHosts = 0;
  int enabled = 1;
  if (rdma_set_option(&id, kSofthcaLevel, kRequireOtherHosts, &enabled, sizeof enabled) == 0)
    return;
  const int error = errno;
  if (error == ENOSYS) return;
  const std::string deaf = "cannot " + what + ": other hosts would not be heard, as ";
  if (error == ENETUNREACH) throw Error{error, deaf + "--link or --netdev rules out its interface"};
  if (error == EADDRINUSE) throw Error{error, deaf + "the UDP port is taken; see --port"};
  throw failure_to(("open the UDP port to " + what).c_str(), error);
}

}  // namespace

ServerSessions::ServerSessions(ServerOptions options, HandlerFactory make_handler)
    : options_{std::move(options)},
      geometry_{checked_geometry(options_.queue_depth, options_.chunk_size)},
      make_handler_{std::move(make_handler)},
      reactor_{std::bind_front(&ServerSessions::handle, this)} {
  check_heartbeat(options_.heartbeat);
  if (options_.threads == 0) throw Error{EINVAL, "a server needs at least one thread"};
  if (options_.listen.empty()) throw Error{EINVAL, "a server needs an address to listen on"};
  for (const Address& address : options_.listen) listen(address);
}

void ServerSessions::listen(const Address& address) {
  constexpr int kBacklog = 128;
  Owned<rdma_cm_id> id = reactor_.create_id(nullptr);
  const std::string what = "listen on " + address.to_string();
  int enabled = 1;
  if (address.family() == AF_INET6) {
    must(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &enabled, sizeof enabled),
         what.c_str());
  }
  must(rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())), what.c_str());
  require_other_hosts(*id, what);
  must(rdma_listen(id.get(), kBacklog), what.c_str());
  listeners_.push_back(std::move(id));
}

std::vector<Address> ServerSessions::addresses() const {
  std::vector<Address> addresses;
  addresses.reserve(listeners_.size());
  for (const auto& listener : listeners_) addresses.emplace_back(*rdma_get_local_addr(&*listener));
  return addresses;
}

void ServerSessions::handle(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    admit(Owned<rdma_cm_id>{event.id}, event.private_data);
  } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    // The kernel cannot finish removing the device until its listeners are gone.
    std::erase_if(listeners_, [&](const auto& listener) { return listener.get() == event.id; });
    if (options_.log) options_.log("a device that was listened on has been removed");
  }
}

void ServerSessions::admit(Owned<rdma_cm_id> id, Bytes private_data) {
  const Route route{Address{*rdma_get_peer_addr(id.get())}.with_port(0),
                    Address{*rdma_get_local_addr(id.get())}};
  if (options_.admit && !options_.admit(*route.source)) {
    if (const Instant now = Clock::now(); options_.log && now >= next_refusal_log_) {
      options_.log("refused " + route.source->host() + ", which is not allowed");
      next_refusal_log_ = now + std::chrono::seconds{1};
    }
    return Link::reject(*id, EACCES);
  }
  const auto request = decode_connect_request(private_data);
  ServerPath* path = nullptr;
  if (const int error = request ? find_path(*request, route, path) : ECONNRESET) {
    return Link::reject(*id, error);
  }
  path->link()->accept(std::move(id), request->connection, {.geometry = geometry_});
}

int ServerSessions::find_path(const ConnectRequest& request, const Route& route,
                              ServerPath*& path) {
  const auto session = std::ranges::find(sessions_, request.session, &ServerSession::uuid);
  if (session == sessions_.end()) return add_path(request, route, path);
  const auto named = [&] {
    return std::ranges::find_if(session->paths, [&](const ServerPath& candidate) {
      return candidate.identity().path == request.path;
    });
  };

  // A later attempt in the name of a path shows that the client has given that path up.
  if (const auto old = named();
      old != session->paths.end() && old->link() != nullptr &&
      static_cast<std::int16_t>(request.attempt - old->identity().attempt) > 0) {
    old->link()->fail({ECONNRESET, "the client has given it up"});
  }
  close_failed_paths(*session);

  const auto found = named();
  if (found == session->paths.end()) return add_path(request, route, path);
  const ConnectRequest& first = found->identity();
  if (found->state() != PathState::kConnecting || first.attempt != request.attempt ||
      first.connection_count != request.connection_count || found->route() != route ||
      found->link()->has_connection(request.connection)) {
    return ECONNRESET;
  }
  path = &*found;
  return 0;
}

int ServerSessions::add_path(const ConnectRequest& request, const Route& route, ServerPath*& path) {
  auto session = std::ranges::find(sessions_, request.session, &ServerSession::uuid);
  if (session == sessions_.end()) {
    if (!request.may_create_session) return ENXIO;
    session = sessions_.insert(sessions_.end(), {.uuid = request.session});
  }
  if (std::ranges::find(session->paths, route, &ServerPath::route) != session->paths.end()) {
    return EEXIST;
  }
  if (session->paths.size() == kMaxPaths) return ECONNRESET;
  ServerPath::Owner& owner = *this;
  path = &session->paths.emplace_back(owner, reactor_, *session, geometry_, request, route);
  return 0;
}

void ServerSessions::join(ServerPath& path, const std::string& session_name) {
  ServerSession& session = path.session();
  if (!session.handler) {
    if (std::ranges::find(sessions_, session_name, &ServerSession::name) != sessions_.end()) {
      throw Error{EEXIST, "another session is called " + printable(session_name)};
    }
    try {
      session.handler = make_handler_(session_name);
    } catch (const std::exception& error) {
      throw Error{ECONNREFUSED, error.what()};
    }
    if (!session.handler) throw Error{ECONNREFUSED, "the session was given no handler"};
    session.name = session_name;
  }
  log(path, "is up");
}

}  // namespace softhca::rtrs
