#include "cli/flags/manual.h"

#include <fmt/format.h>

#include <string_view>

#include "cli/version.h"

namespace tacit {
namespace {

constexpr std::string_view kClosingSections = R"(.SH EXIT STATUS
.TP
.B 0
Success, or a server that was asked to stop.
.TP
.B 1
A failure.
.TP
.B 2
A wrong call.
.TP
.B 75
Only under a service manager: a failure that a restart may cure.
.SH FILES
.TP
.I /etc/tacit/tacit.conf
The model and the flags of
.BR tacit.service .
.TP
.I /usr/share/doc/tacit/
The rest of the manual.
)";

// No line of the result is taken for a request.
std::string escaped(std::string_view text) {
  std::string roff = "\\&";
  for (const char c : text) {
    if (c == '\\') {
      roff += "\\e";
    } else if (c == '-') {
      roff += "\\-";
    } else if (c == ',') {
      roff += ",\\:";  // a long list of choices may break here
    } else if (c == '\n') {
      roff += "\n\\&";
    } else {
      roff += c;
    }
  }
  return roff;
}

std::string entries(const CommandHelp& command) {
  std::string roff;
  for (const auto& [names, value, shown_default, help] : command.entries) {
    roff += fmt::format(".TP\n\\fB{}\\fR", escaped(names));
    if (!value.empty()) roff += fmt::format(" \\fI{}\\fR", escaped(value));
    const std::string suffix = shown_default.empty() ? "" : " [default: " + shown_default + "]";
    roff += fmt::format("\n{}\n", escaped(help + suffix));
  }
  return roff;
}

void add_commands(const CommandHelp& parent, std::string& synopsis, std::string& sections) {
  for (const CommandHelp& command : parent.subcommands) {
    if (!command.subcommands.empty()) {
      add_commands(command, synopsis, sections);
      continue;
    }
    const std::string name = escaped(command.name);
    synopsis += fmt::format("\\fB{}\\fR {}\n", name, escaped(command.arguments));
    sections +=
        fmt::format(".SS {}\n{}.\n{}", name, escaped(command.description), entries(command));
    if (!command.footer.empty()) {
      sections += fmt::format(".PP\n.nf\n{}\n.fi\n", escaped(command.footer));
    }
  }
}

}  // namespace

std::string manual_page(const CommandHelp& program) {
  std::string synopsis;
  std::string sections;
  add_commands(program, synopsis, sections);
  return fmt::format(
      ".TH TACIT 1 \"\" \"tacit {}\"\n.ad l\n.nh\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n.nf\n{}.fi\n"
      ".SH OPTIONS\n{}.SH COMMANDS\n{}{}",
      kVersion, program.name, program.description, synopsis, entries(program), sections,
      kClosingSections);
}

}  // namespace tacit
