#include "sim/scenario_file.hpp"

#include <algorithm>
#include <ranges>

#include "config/options.hpp"
#include "sim/network/frame.hpp"
#include "sim/plan.hpp"
#include "sim/table_reader.hpp"

namespace softhca::sim {
namespace {

auto any_time() { return between(parse_duration, "0s", "3600s"); }
auto some_time() { return between(parse_duration, "1us", "3600s"); }
auto flow_size() { return between(parse_size, "1", "1000000GB"); }

void read_algorithms(const TableReader& file, Scenario& scenario) {
  const toml::node* node = file.find("cc");
  if (node == nullptr) return;
  std::string names;
  if (const toml::array* list = node->as_array()) {
    for (const toml::node& item : *list) {
      names += (names.empty() ? "" : ",") + file.text_of("cc", item);
    }
  } else {
    names = file.text_of("cc", *node);
  }
  scenario.algorithms.clear();
  for (const auto name : std::views::split(names, ',')) {
    const Parsed<Algorithm> algorithm = parse_algorithm({name.begin(), name.end()});
    if (!algorithm) file.refuse("cc", algorithm.error());
    if (std::ranges::count(scenario.algorithms, *algorithm) == 0) {
      scenario.algorithms.push_back(*algorithm);
    }
  }
  if (scenario.algorithms.empty()) file.refuse("cc", "name at least one algorithm");
}

Topology read_topology(const TableReader& file) {
  const TableReader table =
      file.table("topology", {"shape", "hosts", "rate", "delay", "middle_rate", "middle_delay"});
  const auto rate = between(parse_rate, "1mbit", "3200gbit");
  const auto delay = between(parse_duration, "0ns", "1s");
  Topology topology;
  topology.shape = static_cast<Topology::Shape>(
      table.optional("shape", one_of({"star", "dumbbell", "fat-tree"})).value_or(0));
  topology.hosts = table.required("hosts", whole_number(2, kMostHosts));
  table.read("rate", topology.rate, rate);
  table.read("delay", topology.delay, delay);
  topology.middle_rate = table.optional("middle_rate", rate).value_or(topology.rate);
  topology.middle_delay = table.optional("middle_delay", delay).value_or(topology.delay);

  for (const std::string_view key : {"middle_rate", "middle_delay"}) {
    if (topology.shape != Topology::Shape::kDumbbell && table.find(key) != nullptr) {
      table.refuse(key, "only a dumbbell has a middle");
    }
  }
  if (topology.shape == Topology::Shape::kFatTree && !fat_tree_radix(topology.hosts)) {
    table.refuse("hosts", fmt::format("a fat tree cannot have {}; it has k^3/4 for an even k: 16, "
                                      "54, 128, 250, 432, 686, 1024 and so on",
                                      topology.hosts));
  }
  return topology;
}

SwitchSettings read_switches(const TableReader& file, double rate) {
  const TableReader table =
      file.table("switch", {"buffer", "pfc", "ecn", "ecn_min", "ecn_max", "ecn_probability"});
  const auto size = between(parse_size, "0", "1GB");
  SwitchSettings settings;
  // The defaults are for 40 Gb/s. A faster port gets as much time's worth.
  for (std::uint64_t* bytes : {&settings.buffer, &settings.ecn_min, &settings.ecn_max}) {
    *bytes = std::llround(static_cast<double>(*bytes) * std::max(rate / 40e9, 1.0));
  }
  table.read("buffer", settings.buffer, size);
  table.read("pfc", settings.pfc, parse_flag);
  table.read("ecn", settings.ecn, parse_flag);
  table.read("ecn_min", settings.ecn_min, size);
  table.read("ecn_max", settings.ecn_max, size);
  table.read("ecn_probability", settings.ecn_probability, parse_fraction);
  if (settings.ecn_min > settings.ecn_max) {
    table.refuse(table.find("ecn_max") != nullptr ? "ecn_max" : "ecn_min",
                 fmt::format("ecn_min, {}, is above ecn_max, {}", format_size(settings.ecn_min),
                             format_size(settings.ecn_max)));
  }
  return settings;
}

congestion::Parameters read_congestion(const TableReader& file, const Scenario& scenario) {
  const TableReader table = file.table("congestion", {});
  auto parameters = congestion::Parameters::for_hardware(scenario.topology.rate);
  // Where nothing is dropped, DCQCN runs as it was published, with no window to help it.
  parameters.loss_window = !scenario.switches.pfc;
  for (const std::string_view key : table.keys()) {
    const auto done = set_parameter(parameters, key, table.text_of(key, *table.find(key)));
    if (!done) table.refuse(key, done.error());
  }
  return parameters;
}

/// "3", "0-7" or "all".
Parsed<HostRange> parse_hosts(std::string_view text, std::uint32_t hosts) {
  if (equal_ignoring_case(text, "all")) return HostRange{0, hosts - 1};
  const std::size_t dash = text.find('-');
  const auto number = whole_number(0, hosts - 1);
  const auto first = number(text.substr(0, dash));
  const auto last = dash == std::string_view::npos ? first : number(text.substr(dash + 1));
  if (first && last && *first <= *last) return HostRange(*first, *last);
  return tl::unexpected{
      fmt::format("{} is not a host from 0 to {}, a range such as \"0-1\", or \"all\"",
                  quote_word(text), hosts - 1)};
}

SizeDistribution read_size_table(const TableReader& group, const toml::array& rows) {
  SizeDistribution sizes;
  SizeDistribution::Point below{0, 0};
  for (const toml::node& row : rows) {
    const toml::array* pair = row.as_array();
    if (pair == nullptr || pair->size() != 2) {
      group.refuse("size", R"(each row must be a size and a share, such as ["10KB", 0.5])");
    }
    const SizeDistribution::Point point{
        static_cast<double>(group.parse("size", (*pair)[0], flow_size())),
        group.parse("size", (*pair)[1], parse_fraction)};
    if (point.size < below.size || point.share < below.share) {
      group.refuse("size", "neither sizes nor shares may fall from one row to the next");
    }
    sizes.table.push_back(below = point);
  }
  if (below.share != 1) group.refuse("size", "the share of the last row must be 1");
  return sizes;
}

std::optional<SizeDistribution> read_sizes(const TableReader& group) {
  const toml::node* node = group.find("size");
  if (node == nullptr) return std::nullopt;
  if (const toml::array* rows = node->as_array()) return read_size_table(group, *rows);
  const auto bytes = [](const TableReader& table, std::string_view key) {
    return static_cast<double>(table.required(key, flow_size()));
  };
  if (!node->is_table())
    return SizeDistribution::uniform(bytes(group, "size"), bytes(group, "size"));

  using Kind = SizeDistribution::Kind;
  const auto kinds = one_of({"uniform", "exponential", "pareto"});
  const auto kind = static_cast<Kind>(group.table("size", {}).required("distribution", kinds));
  if (kind == Kind::kExponential) {
    return {{.kind = kind, .mean = bytes(group.table("size", {"distribution", "mean"}), "mean")}};
  }
  if (kind == Kind::kPareto) {
    const TableReader table = group.table("size", {"distribution", "mean", "shape"});
    return {{.kind = kind,
             .mean = bytes(table, "mean"),
             .shape = table.required("shape", between(parse_plain_number, "1.01", "100"))}};
  }
  const TableReader table = group.table("size", {"distribution", "min", "max"});
  if (bytes(table, "min") > bytes(table, "max")) table.refuse("min", "this is above max");
  return SizeDistribution::uniform(bytes(table, "min"), bytes(table, "max"));
}

FlowGroup read_flow_group(const TableReader& table, const Topology& topology) {
  const auto hosts = [&](std::string_view text) { return parse_hosts(text, topology.hosts); };
  FlowGroup group{.from = table.required("from", hosts), .to = table.required("to", hosts)};
  if (group.from.size() == 1 && group.to.size() == 1 && group.from.first == group.to.first) {
    table.refuse("to", "a host cannot send to itself");
  }
  group.count = table.optional("count", whole_number(1, kMostFlows))
                    .value_or(std::max(group.from.size(), group.to.size()));
  table.read("random", group.is_random, parse_flag);
  group.size = read_sizes(table);
  table.read("start", group.start, any_time());
  table.read("stagger", group.stagger, any_time());
  group.lifetime = table.optional("lifetime", some_time());
  group.algorithm = table.optional("cc", parse_algorithm);

  if (const auto load = table.optional("load", between(parse_fraction, "0.1%", "100%"))) {
    if (table.find("stagger") != nullptr) table.refuse("load", "give load or stagger, not both");
    if (!group.size) table.refuse("load", "a load needs flows with a size");
    const double capacity = topology.rate * std::min(group.from.size(), group.to.size());
    const double nanoseconds = group.size->expected() * 8e9 / (*load * capacity);
    group.stagger = Duration{std::llround(std::min(nanoseconds, 1e13))};
    group.is_poisson = true;
  }
  return group;
}

void read_flows(const TableReader& file, Scenario& scenario) {
  const toml::node* node = file.find("flows");
  if (node == nullptr || !node->is_array_of_tables()) {
    file.refuse("flows", "a scenario needs at least one [[flows]] table");
  }
  std::uint64_t total = 0;
  for (const toml::node& item : *node->as_array()) {
    const TableReader table = file.nested(
        *item.as_table(), "flows",
        {"from", "to", "count", "random", "size", "start", "stagger", "load", "lifetime", "cc"});
    scenario.flows.push_back(read_flow_group(table, scenario.topology));
    total += scenario.flows.back().count;
    if (total > kMostFlows) {
      table.refuse("count", fmt::format("too large: the limit is {} flows in all", kMostFlows));
    }
  }
}

Parsed<adapter::FaultRule> parse_packet_fault(std::string_view text, std::uint32_t hosts) {
  Parsed<adapter::FaultRule> rule = adapter::parse_fault_rule(text);
  if (!rule) return rule;
  if (!rule->acts_on_packets() || rule->qp || rule->device) {
    return tl::unexpected{fmt::format(
        "{} cannot be simulated: use drop, reorder, duplicate, corrupt, ecn, delay or rate, with "
        "peer, opcode, nth, after or for",
        quote_word(text))};
  }
  if (rule->peer && (!rule->peer->is_ipv4() || rule->peer->ipv4() - kFirstAddress >= hosts)) {
    return tl::unexpected{fmt::format("{} names no host: their addresses run from {} to {}",
                                      quote_word(text), address_of(0).to_string(),
                                      address_of(hosts - 1).to_string())};
  }
  return rule;
}

void read_faults(const TableReader& file, Scenario& scenario) {
  constexpr std::size_t kMostFaults = 100;
  const toml::node* node = file.find("faults");
  if (node == nullptr) return;
  if (!node->is_array() || node->is_array_of_tables() || node->as_array()->size() > kMostFaults) {
    file.refuse("faults", fmt::format(R"(this must be a list of up to {} rules, such as )"
                                      R"(["drop=1%,after=2ms"])",
                                      kMostFaults));
  }
  for (const toml::node& item : *node->as_array()) {
    scenario.faults.push_back(file.parse("faults", item, [&](std::string_view text) {
      return parse_packet_fault(text, scenario.topology.hosts);
    }));
  }
}

Scenario read_scenario(const toml::table& root, const TableReader::Source& source) {
  // A newer format may have keys that we do not know, so its version is the first complaint.
  const TableReader unchecked{root, source, "", {}};
  if (unchecked.find("version") == nullptr) {
    unchecked.refuse("version", fmt::format("begin the file with: version = {}", kScenarioVersion));
  }
  if (unchecked.required("version", whole_number(0, UINT32_MAX)) != kScenarioVersion) {
    unchecked.refuse("version", fmt::format("this softhca reads version {}", kScenarioVersion));
  }
  const TableReader file{root,
                         source,
                         "",
                         {"version", "name", "seed", "duration", "warmup", "cc", "mtu", "topology",
                          "switch", "congestion", "flows", "faults"}};

  Scenario scenario{.name = source.file_name};
  if (const toml::node* name = file.find("name")) scenario.name = file.text_of("name", *name);
  file.read("seed", scenario.seed, whole_number(0, UINT64_MAX));
  read_algorithms(file, scenario);
  if (const auto size = file.optional("mtu", one_of({"256", "512", "1024", "2048", "4096"}))) {
    scenario.mtu = wire::kMinMtu << *size;
  }
  scenario.topology = read_topology(file);
  scenario.switches = read_switches(file, scenario.topology.rate);
  scenario.congestion = read_congestion(file, scenario);
  read_flows(file, scenario);
  read_faults(file, scenario);

  const auto ends = [](const FlowGroup& group) { return group.size || group.lifetime; };
  if (std::ranges::all_of(scenario.flows, ends)) scenario.duration = 3600s;
  file.read("duration", scenario.duration, some_time());
  if (const toml::node* warmup = file.find("warmup")) {
    const bool is_share = file.text_of("warmup", *warmup).ends_with('%');
    scenario.warmup = is_share ? std::chrono::round<Duration>(
                                     scenario.duration * file.required("warmup", parse_fraction))
                               : file.required("warmup", any_time());
  }
  if (scenario.warmup >= scenario.duration) {
    file.refuse("warmup", fmt::format("this leaves nothing of the duration, {}, to measure",
                                      format_duration(scenario.duration)));
  }
  return scenario;
}

void apply_override(const Override& change, toml::table& root) {
  if (change.key == "faults") {
    toml::node& rules = root.emplace<toml::array>("faults").first->second;
    if (rules.is_array()) rules.as_array()->push_back(change.value);
    return;
  }
  const std::size_t dot = change.key.find('.');
  if (dot == std::string::npos) {
    root.insert_or_assign(change.key, change.value);
    return;
  }
  const auto [entry, is_new] = root.emplace<toml::table>(change.key.substr(0, dot));
  toml::node* node = &entry->second;
  if (node->is_array_of_tables()) {
    for (toml::node& item : *node->as_array()) {
      item.as_table()->insert_or_assign(change.key.substr(dot + 1), change.value);
    }
  } else if (node->is_table()) {
    node->as_table()->insert_or_assign(change.key.substr(dot + 1), change.value);
  } else {
    throw BadScenario{
        fmt::format("{}: {} is not a table", change.origin, quote_word(change.key.substr(0, dot)))};
  }
}

}  // namespace

Parsed<Scenario> parse_scenario(std::string_view text, const std::string& file_name,
                                std::span<const Override> overrides) {
  TableReader::Source source{escaped(file_name)};
  Parsed<toml::table> root = adapter::parse_toml(text, source.file_name);
  if (!root) return tl::unexpected{root.error()};
  try {
    for (const Override& change : overrides) {
      apply_override(change, *root);
      source.origins[change.key] = change.origin;
    }
    Scenario scenario = read_scenario(*root, source);
    if (const auto feasible = check_feasible(scenario); !feasible) {
      return tl::unexpected{fmt::format("{}: {}", source.file_name, feasible.error())};
    }
    return scenario;
  } catch (const BadScenario& error) {
    return tl::unexpected{error.what()};
  }
}

}  // namespace softhca::sim
