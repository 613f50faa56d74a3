// softhca doctor: checks the machine, and a program, and says what to do.
#include <fmt/format.h>

#include "cli/inspect/checkup.hpp"
#include "cli/inspect/processes.hpp"
#include "cli/launch/environment.hpp"
#include "cli/usage.hpp"

namespace softhca::cli {

Command add_doctor_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand(
      "doctor", "Check whether this machine, and a program, will work with these options");
  const CLI::Option* const as_json = parser->add_flag("--json")->description("Print JSON");
  add_run_options(*parser);
  pass_through(*parser, "[[--] PROGRAM]");

  const auto execute = [=](const Words& program) {
    std::vector<Diagnosis> diagnoses = check_machine(checked_settings(chosen_run_options(*parser)));
    if (!program.empty()) diagnoses.push_back(check_program(program.front()));

    Json checks = Json::array();
    for (const Diagnosis& diagnosis : diagnoses) {
      const char* const level =
          std::array{"ok", "warning", "problem"}[static_cast<int>(diagnosis.level)];
      checks.push_back({{"check", diagnosis.check},
                        {"level", level},
                        {"detail", diagnosis.detail},
                        {"advice", diagnosis.advice}});
      if (as_json->as<bool>()) continue;
      fmt::print("{:<9}{:<13}{}\n", level, diagnosis.check, diagnosis.detail);
      if (!diagnosis.advice.empty()) fmt::print("{:<22}try: {}\n", "", diagnosis.advice);
    }
    if (as_json->as<bool>()) print_json({{"checks", checks}});
    const auto problems =
        std::ranges::count(diagnoses, Diagnosis::Level::kProblem, &Diagnosis::level);
    return problems == 0 ? 0 : 1;
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
