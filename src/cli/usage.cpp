#include "cli/usage.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/failure.hpp"
#include "config/options.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

constexpr std::size_t kHelpIndent = 26;

class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(std::string operands = {}) : operands_{std::move(operands)} {
    column_width(kHelpIndent);
    label("OPTIONS", "OPTION...");
    label("SUBCOMMAND", "COMMAND");
  }

  std::string make_usage(const CLI::App* parser, std::string name) const override {
    std::string usage = Formatter::make_usage(parser, std::move(name));
    if (has_operands()) usage.insert(usage.find('\n'), " " + operands_);
    return usage;
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_items_expected_max() == 0 ? "" : " " + option->get_type_name();
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    return wrap_words(option->get_description(), kHelpWidth - kHelpIndent);
  }

  bool has_operands() const { return !operands_.empty(); }

 private:
  std::string operands_;
};

const HelpFormatter& formatter_of(const CLI::App& parser) {
  return dynamic_cast<const HelpFormatter&>(*parser.get_formatter());
}

[[noreturn]] void refuse_word(std::string_view what, std::string_view word, const Words& known) {
  const std::vector<std::string_view> candidates{known.begin(), known.end()};
  throw usage_error("unknown {} {}{}", what, quote_word(word), did_you_mean(word, candidates));
}

const CLI::App& subcommand_named(const CLI::App& parser, const std::string& word) {
  for (const CLI::App* subcommand : parser.get_subcommands({})) {
    if (subcommand->get_name() == word) return *subcommand;
  }
  Words names = subcommand_names(parser);
  // "softhca help" and "softhca version" lack only their dashes.
  std::ranges::copy(option_names(parser), std::back_inserter(names));
  refuse_word("command", word, names);
}

/// How many of `words` belong to the option that is the first of them.
int option_length(const CLI::App& parser, std::span<const std::string> words) {
  const std::string& word = words.front();
  // A letter's value may follow it directly, as in -j4.
  const CLI::Option* const letter = parser.get_option_no_throw(word.substr(0, 2));
  if (word.size() > 2 && letter != nullptr && letter->get_items_expected_max() != 0) return 1;

  const std::string name = word.substr(0, word.find('='));
  const CLI::Option* const option = parser.get_option_no_throw(name);
  if (option == nullptr) refuse_word("option", name, option_names(parser));

  if (option->get_items_expected_max() == 0 || word.size() > name.size() + 1) return 1;
  if (word == name && words.size() > 1 && !words[1].starts_with("--")) return 2;
  throw usage_error("{} needs a value: {}", name, option->get_type_name());
}

/// -16 and -EBUSY are operands of `softhca explain`.
bool is_option(const std::string& word) {
  const bool is_negative = word.size() > 1 && (std::isdigit(word[1] & 0xff) != 0 || word[1] == 'E');
  return word.starts_with('-') && word != "--" && !is_negative;
}

}  // namespace

bool takes_operands(const CLI::App& parser) {
  return std::ranges::any_of(parser.get_options(), &CLI::Option::get_positional);
}

std::shared_ptr<CLI::FormatterBase> make_help_formatter() {
  return std::make_shared<HelpFormatter>();
}

void pass_through(CLI::App& parser, const std::string& operands) {
  parser.formatter(std::make_shared<HelpFormatter>(operands));
}

Words option_names(const CLI::App& parser) {
  Words names;
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

Words subcommand_names(const CLI::App& parser) {
  Words names;
  for (const CLI::App* each : parser.get_subcommands({})) {
    if (!each->get_group().empty()) names.push_back(each->get_name());
  }
  return names;
}

std::string usage_of(const CLI::App& parser, const std::string& words) {
  const std::string line = formatter_of(parser).make_usage(&parser, words);
  return std::string{trim(std::string_view{line}.substr(line.find(words)))};
}

bool runs_a_program(const CLI::App& parser) {
  const std::string usage = usage_of(parser, "softhca");
  return usage.ends_with("[ARG...]") || usage.ends_with("PROGRAM]");
}

CLI::Option* add_option(CLI::App& parser, const std::string& name, const char* placeholder,
                        const std::string& help) {
  if (placeholder == nullptr) return parser.add_flag(name)->description(help);
  return parser.add_option(name)->type_name(placeholder)->description(help);
}

void add_run_options(CLI::App& parser) {
  for (const Option& option : run_options()) {
    const std::string help = fmt::format("{} [{}]", option.help, option.variable);
    const char* const placeholder = option.kind == OptionKind::kFlag ? nullptr : option.placeholder;
    CLI::Option* const added = add_option(parser, option.name, placeholder, help);
    option.kind == OptionKind::kFaultRules ? added->take_all() : added->take_last();
  }
}

Choices chosen_run_options(const CLI::App& parser) {
  Choices choices;
  for (const Option& option : run_options()) {
    const auto& values = parser.get_option(option.name)->results();
    if (values.empty()) continue;
    const bool bare_flag = option.kind == OptionKind::kFlag && values.back() == "true";
    choices[option.name] = bare_flag ? "1" : values.back();
    if (option.kind == OptionKind::kFaultRules) {
      choices[option.name] = fmt::format("{}", fmt::join(values, std::string{kFaultSeparator}));
    }
  }
  return choices;
}

std::optional<std::string> last_value(const CLI::App& parser, const std::string& option) {
  const Words& values = parser.get_option(option)->results();
  return values.empty() ? std::nullopt : std::optional{values.back()};
}

CommandLine split_command_line(const CLI::App& softhca, const Words& words) {
  const CLI::App* parser = &softhca;
  bool has_own_operand = false;
  for (auto word = words.begin(); word != words.end();) {
    if (is_option(*word)) {
      word += option_length(*parser, {word, words.end()});
      continue;
    }
    if (formatter_of(*parser).has_operands()) {
      // One operand of our own may come before the program.
      if (*word != "--" && takes_operands(*parser) && !std::exchange(has_own_operand, true)) {
        ++word;
        continue;
      }
      // A pattern such as saved/*.replay may match several files.
      if (word->ends_with(".replay") && std::find(words.begin(), word, "--replay") != word)
        throw usage_error("--replay takes one file, and {} is a second", quote_word(*word));
      return {.ours = {words.begin(), word},
              .program = {*word == "--" ? word + 1 : word, words.end()}};
    }
    if (!parser->get_subcommands({}).empty()) {
      parser = &subcommand_named(*parser, *word);
    } else if (!takes_operands(*parser)) {
      refuse_word("argument", *word, option_names(*parser));
    } else if (*word == "--") {
      break;
    }
    ++word;
  }
  const bool wants_help =
      std::ranges::count(words, "--help") + std::ranges::count(words, "-h") != 0;
  if (parser != &softhca && !parser->get_subcommands({}).empty() && !wants_help) {
    const Words names = subcommand_names(*parser);
    const std::vector<std::string_view> choices{names.begin(), names.end()};
    throw usage_error("{} needs a command: {}", parser->get_name(), list_alternatives(choices));
  }
  return {.ours = words};
}

}  // namespace softhca::cli
