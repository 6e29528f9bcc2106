#include "cli/flags/command.h"

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <cstdio>
#include <sstream>

namespace tacit {
namespace {

CLI::Validator within(Between range) {
  return CLI::Range(range.least, range.most).description("");
}

std::string emptiness(const std::string& value) {
  return value.empty() ? "must not be empty" : "";
}

// In the largest unit that divides it.
std::string spell_size(int64_t bytes) {
  const char* unit = "";
  for (const char* larger : {"kB", "MB", "GB", "TB"}) {
    if (bytes % 1000 != 0) break;
    bytes /= 1000;
    unit = larger;
  }
  return fmt::format("{}{}", bytes, unit);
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

Flag Command::toggle(const std::string& name, bool& value, const std::string& help) const {
  return Flag(*app_->add_flag(name, value)->description(help));
}

Flag Command::add_text(const std::string& name, const TakeText& take,
                       const std::string& help) const {
  return Flag(*app_->add_option_function<std::string>(name, take, help)).check(emptiness);
}

Flag Command::list(const std::string& name, std::vector<std::string>& values,
                   const std::string& help) const {
  CLI::Option* option = app_->add_option(name, values, help);
  return Flag(*option->take_all()->delimiter(',')->allow_extra_args(false)).check(emptiness);
}

Flag Command::add_word(const std::string& name, const TakeText& take,
                       const std::vector<std::string>& words, const std::string& help) const {
  CLI::Option* option = app_->add_option_function<std::string>(name, take, help);
  return Flag(*option->check(CLI::IsMember(words))).type_name("WORD");
}

Flag Command::add_integer(const std::string& name, const std::function<void(int64_t)>& take,
                          Between range, const std::string& help) const {
  return Flag(*app_->add_option_function<int64_t>(name, take, help)->check(within(range)));
}

Flag Command::number(const std::string& name, double& value, double least, double most,
                     const std::string& help) const {
  const auto problem = [least, most](const std::string& text) {
    double number = 0;
    const bool valid = (std::istringstream(text) >> number) && number >= least && number <= most;
    return valid ? "" : fmt::format("must be a number from {} to {}", least, most);
  };
  return Flag(*app_->add_option(name, value, help)->capture_default_str()).check(problem);
}

Flag Command::size(const std::string& name, int64_t& bytes, const std::string& help) const {
  CLI::Option* option = app_->add_option(name, bytes, help);
  option->transform(CLI::AsSizeValue(true).description(""))->check(within({1, INT64_MAX}));
  return Flag(*option).type_name("SIZE").shown_default(bytes > 0 ? spell_size(bytes) : "");
}

bool run_command_line(const Program& program, int argc, char** argv) {
  CLI::App app(program.description, program.name);
  app.set_version_flag("--version", program.version,
                       "Print the version and what the build supports");
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  program.add_commands(Command(app));
  // Set last, since subcommands would inherit it.
  app.footer(fmt::format("Run '{} SUBCOMMAND --help' for a subcommand's options.", program.name));
  try {
    app.parse(argc, argv);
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
