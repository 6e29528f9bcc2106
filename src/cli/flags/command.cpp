#include "cli/flags/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <sstream>

#include "base/log.h"
#include "chat/json.h"
#include "chat/white_space.h"
#include "cli/flags/count.h"
#include "cli/flags/foreign/table.h"
#include "cli/flags/launch_line.h"
#include "cli/flags/manual.h"
#include "ranks/launch.h"

namespace tacit {
namespace {

constexpr double kMostSeconds = 1e6;

CLI::Validator within(Between range) {
  return CLI::Range(range.least, range.most).description("");
}

// CLI11 takes a unit only after a whole number, so "3.5GB" is scaled here.
std::string to_bytes(std::string& size) {
  const size_t unit = std::min(size.find_first_not_of("0123456789."), size.size());
  if (size.find('.') >= unit) return CLI::AsSizeValue(true)(size);
  std::string one = "1" + size.substr(unit);
  std::string problem = CLI::AsSizeValue(true)(one);
  double number = 0;
  if (!CLI::detail::lexical_cast(size.substr(0, unit), number))
    problem = "must be a size, such as 3.5GB";
  if (problem.empty()) size = fmt::format("{:.0f}", number * std::stod(one));
  return problem;
}

std::string emptiness(const std::string& value) {
  return value.empty() ? "must not be empty" : "";
}

auto number_within(double least, double most) {
  return [least, most](const std::string& text) {
    double number = 0;
    const bool valid = (std::istringstream(text) >> number) && number >= least && number <= most;
    return valid ? "" : fmt::format("must be a number from {} to {}", least, most);
  };
}

// Nothing if `text` is not a list, or has an empty item.
std::optional<std::vector<std::string>> split_list(std::string_view text) {
  if (text == "[]") return std::vector<std::string>();
  const bool is_json = text.starts_with('[') && text.ends_with(']') && text.find('"') != text.npos;
  if (is_json) text = text.substr(1, text.size() - 2);
  std::vector<std::string> items;
  std::istringstream stream(std::string(text) + ',');
  for (std::string item; std::getline(stream, item, ',');) {
    items.push_back(is_json ? parse_json_string(item).value_or("") : std::string(trimmed(item)));
    if (items.back().empty()) return std::nullopt;
  }
  return items;
}

// In the largest unit that divides it.
std::string spell_size(int64_t bytes) {
  if (bytes % 1000 != 0 && bytes % (1 << 20) == 0) return fmt::format("{}MiB", bytes >> 20);
  const char* unit = "";
  for (const char* larger : {"kB", "MB", "GB", "TB"}) {
    if (bytes % 1000 != 0) break;
    bytes /= 1000;
    unit = larger;
  }
  return fmt::format("{}{}", bytes, unit);
}

CommandHelp::Entry describe(const CLI::Option& option) {
  if (option.get_positional())
    return {.names = option.get_name(), .help = option.get_description()};
  std::vector<std::string> names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  const bool takes_value = option.get_items_expected_max() > 0;
  return {.names = fmt::format("{}", fmt::join(names, ", ")),
          .value = takes_value ? option.get_type_name() : "",
          .shown_default = takes_value ? option.get_default_str() : "",
          .help = option.get_description()};
}

CommandHelp describe(const CLI::App& app, const std::string& name) {
  CommandHelp help{.name = name,
                   .arguments = "[OPTIONS]",
                   .description = app.get_description(),
                   .footer = app.get_footer()};
  for (const CLI::Option* option : app.get_options()) {
    const bool repeats_help = option == app.get_help_ptr() && app.get_parent() != nullptr;
    if (repeats_help || option->get_group().empty()) continue;
    help.entries.push_back(describe(*option));
    if (!option->get_positional()) continue;
    help.arguments += option->get_required() ? fmt::format(" {}", option->get_name())
                                             : fmt::format(" [{}]", option->get_name());
  }
  for (const CLI::App* command : app.get_subcommands(nullptr)) {
    help.subcommands.push_back(describe(*command, name + " " + command->get_name()));
  }
  return help;
}

// Under mpirun, every rank reads the same line.
void report_translation(const LaunchLine& line) {
  if (const auto position = ranks::position_from_mpirun(); position && position->rank > 0) return;
  if (line.is_translated && !line.is_dry_run) log::info("read as: {}", line.shown);
  if (!line.needless.empty()) log::info("not needed here: {}", fmt::join(line.needless, ", "));
  for (const std::string& difference : line.differences) log::warning("{}", difference);
}

void parse_launch_line(CLI::App& app, const std::vector<std::string>& words) {
  LaunchLine line = read_launch_line(describe(app, app.get_name()), words);
  report_translation(line);
  for (const auto& [name, value] : line.environment) setenv(name.c_str(), value.c_str(), 1);
  std::ranges::reverse(line.words);  // as CLI11 takes them
  app.parse(line.words);
  if (line.is_dry_run) fmt::print("{}\n", line.shown);
}

}  // namespace

Flag Flag::required() const {
  option_->required();
  return *this;
}

Flag Flag::type_name(const std::string& name) const {
  option_->type_name(name);
  return *this;
}

Flag Flag::shown_default(const std::string& text) const {
  option_->default_str(text);
  return *this;
}

Flag Flag::check(std::function<std::string(const std::string&)> problem) const {
  option_->check(std::move(problem));
  return *this;
}

Command Command::subcommand(const std::string& name, const std::string& help) const {
  return Command(*app_->add_subcommand(name, help));
}

void Command::require_subcommand() const {
  app_->require_subcommand(1);
}

void Command::footer(const std::string& text) const {
  app_->footer(text);
}

void Command::group(const std::string& heading) const {
  app_->option_defaults()->group(heading);
}

void Command::on_chosen(std::function<void()> run) const {
  app_->callback([checks = checks_, run = std::move(run)] {
    for (const auto& check : *checks) check();
    run();
  });
}

void Command::validate(std::function<void()> check) const {
  checks_->push_back(std::move(check));
}

void Command::record_later_flags(std::vector<std::string>& words) const {
  validate([&words, app = app_, skipped = app_->get_options().size()] {
    const std::vector<CLI::Option*> options = app->get_options();
    for (const CLI::Option* option : std::span(options).subspan(skipped)) {
      if (option->count() == 0) continue;
      const std::vector<std::string>& names = option->get_lnames();
      const std::vector<std::string>& negations = option->get_fnames();
      if (option->get_expected_min() > 0) {
        words.insert(words.end(), {"--" + names.front(), option->results().back()});
      } else if (option->as<bool>()) {
        words.push_back("--" + names.front());
      } else if (!negations.empty()) {
        words.push_back("--" + negations.front());
      }
    }
  });
}

Flag Command::toggle(const std::string& name, bool& value, const std::string& help) const {
  return Flag(*app_->add_flag(name, value)->description(help));
}

Flag Command::add_text(const std::string& name, const TakeText& take,
                       const std::string& help) const {
  return Flag(*app_->add_option_function<std::string>(name, take, help)).check(emptiness);
}

Flag Command::add_word(const std::string& name, const TakeText& take,
                       const std::vector<std::string>& words, const std::string& help) const {
  CLI::Option* option = app_->add_option_function<std::string>(name, take, help);
  return Flag(*option->check(CLI::IsMember(words))).type_name("WORD");
}

Flag Command::add_integer(const std::string& name, const std::function<void(int64_t)>& take,
                          Between range, const std::string& help) const {
  const auto without_suffix = [](const std::string& text) {
    const std::optional<int64_t> count = parse_count(text);
    return count ? std::to_string(*count) : text;
  };
  CLI::Option* option = app_->add_option_function<int64_t>(name, take, help);
  return Flag(*option->transform(without_suffix)->check(within(range)));
}

Flag Command::number(const std::string& name, double& value, double least, double most,
                     const std::string& help) const {
  return Flag(*app_->add_option(name, value, help)->capture_default_str())
      .check(number_within(least, most));
}

Flag Command::seconds(const std::string& name, std::chrono::milliseconds& time, double least,
                      const std::string& help) const {
  const auto take = [&time](double value) {
    time = std::chrono::milliseconds(std::llround(value * 1000));
  };
  return Flag(*app_->add_option_function<double>(name, take, help))
      .check(number_within(least, kMostSeconds))
      .type_name("SECONDS")
      .shown_default(fmt::format("{}", static_cast<double>(time.count()) / 1000));
}

Flag Command::texts(const std::string& name, std::vector<std::string>& values,
                    const std::string& help) const {
  // Taken one by one, since CLI11 would split a list's item that looks like "[a,b]".
  const TakeText take = [&values](const std::string& text) { values.push_back(text); };
  return Flag(*app_->add_option_function<std::string>(name, take, help)->trigger_on_parse())
      .check(emptiness);
}

Flag Command::list(const std::string& name, std::vector<std::string>& values,
                   const std::string& help) const {
  const auto take = [&values](const std::vector<std::string>& uses) {
    for (const std::string& use : uses) {
      const std::optional items = split_list(use);
      values.insert(values.end(), items->begin(), items->end());
    }
  };
  CLI::Option* option = app_->add_option_function<std::vector<std::string>>(name, take, help);
  return Flag(*option->take_all()->allow_extra_args(false))
      .type_name("LIST")
      .check([](const std::string& text) {
        return split_list(text) ? "" : "must be words between commas, or a JSON array of them";
      });
}

void Command::config_file(const std::string& name, const std::string& help) const {
  app_->add_option(name)->description(help)->type_name("FILE");
}

Flag Command::size(const std::string& name, int64_t& bytes, const std::string& help) const {
  CLI::Option* option = app_->add_option(name, bytes, help);
  option->transform(CLI::Validator(to_bytes, ""))->check(within({1, INT64_MAX}));
  return Flag(*option).type_name("SIZE").shown_default(bytes > 0 ? spell_size(bytes) : "");
}

bool run_command_line(const Program& program, int argc, char** argv) {
  CLI::App app(program.description, program.name);
  app.set_version_flag("--version", program.version,
                       "Print the version and what the build supports");
  const auto print_manual = [&] {
    fmt::print("{}", manual_page(describe(app, program.name)));
    throw CLI::Success();
  };
  app.add_flag_callback("--man", print_manual, "Print the manual page, for man -l -");
  const auto print_foreign_flags = [] {
    fmt::print("{}", foreign::describe_rules());
    throw CLI::Success();
  };
  app.add_flag_callback("--foreign-flags", print_foreign_flags,
                        "Print what becomes of the flags of vLLM, SGLang and llama.cpp");
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  program.add_commands(Command(app));
  // Set last, since subcommands would inherit it.
  app.footer(fmt::format("Run '{} SUBCOMMAND --help' for a subcommand's options.", program.name));
  try {
    parse_launch_line(app, {argv + std::min(argc, 1), argv + argc});
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0;
  } catch (const WrongCall& error) {
    app.exit(CLI::ValidationError(error.what()));
    return false;
  }
  if (app.get_subcommands().empty()) fmt::print(stderr, "{}", app.help());
  return !app.get_subcommands().empty();
}

}  // namespace tacit
