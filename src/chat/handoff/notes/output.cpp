#include "chat/handoff/notes/output.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/work_limit.h"
#include "chat/handoff/shorten.h"
#include "chat/handoff/text/cues.h"
#include "chat/handoff/text/passages.h"
#include "chat/json.h"
#include "chat/white_space.h"

namespace tacit::handoff {
namespace {

// All in bytes.
constexpr size_t kLargestOutput = 4 << 20;  // more than any context holds
constexpr size_t kShortOutput = 240;
constexpr size_t kLongestOutputLine = 220;
constexpr size_t kLongestExcerpt = 180;  // unless it is one line

constexpr size_t kMostExcerpts = 12;
constexpr size_t kLinesAtEachEnd = 4;  // where a program says how it ended
constexpr size_t kLinesOfHeader = 5;
constexpr size_t kFewestAlike = 3;
constexpr size_t kFewLines = 8;
constexpr double kAlarming = 5;  // the salience of an error

void flatten(const std::string& name, const Json& value, std::string& lines) {
  std::string line;
  std::string rest;
  const auto add = [&](const std::string& key, const Json& member) {
    if (member.is_structured()) return flatten(key.empty() ? name : key, member, rest);
    const std::string text = member.is_string() ? member.get<std::string>() : json_text(member);
    if (text.find('\n') != std::string::npos) {
      rest += text + '\n';
    } else if (!text.empty()) {
      line += (line.empty() ? "" : ", ") + (key.empty() ? text : key + '=' + text);
    }
  };
  for (const auto& member : value.items())
    add(value.is_object() ? member.key() : "", member.value());
  if (!line.empty()) lines += (name.empty() ? "" : abridged(name, 32) + ": ") + line + '\n';
  lines += rest;
}

// Those that have words, without a listing's numbers. A long one counts as several.
std::vector<std::string_view> output_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for_each_line(text, [&](std::string_view line) {
    line = trimmed(line);
    const size_t digits = std::min(line.find_first_not_of("0123456789"), line.size());
    if (digits > 0 && line.substr(digits).starts_with("→")) line.remove_prefix(digits + 3);
    for (size_t size = 0; !line.empty(); line.remove_prefix(size)) {
      size = good_cut(line, kLongestOutputLine);
      std::string_view part = line.substr(0, size);
      if (part.starts_with("===") || part.starts_with("___")) {
        part.remove_prefix(std::min(part.find_first_not_of("=_"), part.size()));
        part = part.substr(0, part.find_last_not_of("=_") + 1);
      }
      const size_t first = part.find_first_not_of(" \t`~=-_*#+|^{}[](),;");
      if (first != std::string_view::npos && !part.starts_with("```")) lines.push_back(part);
    }
  });
  return lines;
}

std::string_view text_after(std::string_view phrase, std::string_view line) {
  return {phrase.end(), line.end()};
}

// Of the last phrase that `is_wanted` and that a number follows.
std::optional<int> number_after(std::string_view line,
                                FunctionRef<bool(Cue, std::string_view rest)> is_wanted) {
  std::optional<int> number;
  for_each_cue(line, [&](Cue cue, std::string_view phrase) {
    std::string_view rest = text_after(phrase, line);
    if (!is_wanted(cue, rest)) return;
    rest.remove_prefix(std::min(rest.find_first_not_of(" :=\""), rest.size()));
    int value = 0;
    if (std::from_chars(rest.begin(), rest.end(), value).ec == std::errc()) number = value;
  });
  return number;
}

// In a file that is shown, "exit 1" is a command, but "exit=1" and "[exit 1]" are still a client's.
std::optional<int> exit_code_in(std::string_view line, bool may_be_script = false) {
  return number_after(line, [&](Cue cue, std::string_view rest) {
    const bool is_command = may_be_script && rest.starts_with(' ') && !rest.ends_with(']');
    return cue == Cue::kExitCode || (cue == Cue::kExit && !is_command);
  });
}

std::optional<int> http_status_in(std::string_view line) {
  return number_after(line, [](Cue cue, std::string_view) { return cue == Cue::kHttpStatus; });
}

// As in "0 failed", "no errors" and "error=null".
bool is_denied(std::string_view phrase, std::string_view line) {
  const std::string before = ' ' + std::string(line.begin(), phrase.begin());
  for (const char* none : {" 0 ", "(0 ", " no ", " No ", " without "}) {
    if (before.ends_with(none)) return true;
  }
  std::string_view after = text_after(phrase, line);
  const bool has_extension = after.size() > 1 && after[0] == '.' && after[1] >= 'a';
  const bool is_in_name =
      has_extension || after.starts_with('_') || before.ends_with('/') || before.ends_with('-');
  if (is_in_name) return true;
  if (!after.starts_with(':') && !after.starts_with('=')) return false;
  after = trimmed(after.substr(1));
  after = after.substr(0, after.find_first_of(" ,;)"));
  return after == "0" || after == "null" || after == "false" || after == "None";
}

bool names_exception(std::string_view line) {
  return line.find("Error:") != line.npos || line.find("Exception:") != line.npos;
}

bool reports_error(std::string_view line) {
  line = trimmed(line);
  for (const char* code : {"raise ", "throw ", "except ", "if ", "return ", "import ", "from "}) {
    if (line.starts_with(code)) return false;
  }
  bool found = names_exception(line);
  for_each_cue(line, [&](Cue cue, std::string_view phrase) {
    found = found || ((cue == Cue::kError || cue == Cue::kRefusal) && !is_denied(phrase, line));
  });
  return found;
}

struct OutputLine {
  std::string_view text;
  size_t index = 0;
  Key form = 0;  // the same for lines that differ only in their values
  double salience = 0;
};

// What makes a line worth keeping, unless others like it have been kept.
double intrinsic_salience(std::string_view line, const Mentions& mentions) {
  const std::vector<Key> topics = topics_of(line);
  const auto said = std::ranges::count_if(topics, [&](Key key) { return mentions.was_said(key); });
  const bool has_values = !values_of(line).empty();
  // A banner, such as "FAILURES", tells nothing.
  const double error = names_exception(line)                                       ? kAlarming + 2
                       : has_values || (topics.size() > 1 && !line.ends_with(':')) ? kAlarming
                                                                                   : 1;
  const bool is_warning = Cues(line).has(Cue::kWarning) || exit_code_in(line);
  const double alarm = reports_error(line) ? error : is_warning ? 2 : 0;
  return alarm + (has_values ? 1 : 0) +
         2.0 * static_cast<double>(said) / static_cast<double>(topics.size() + 2);
}

std::vector<OutputLine> scored_lines(std::span<const std::string_view> texts,
                                     const Mentions& mentions) {
  std::vector<OutputLine> lines;
  std::unordered_map<Key, size_t> forms;
  std::unordered_map<Key, size_t> said_values;
  for (const std::string_view text : texts) {
    count_work(std::ssize(text));
    OutputLine line{text, lines.size()};
    for_each_term(text, [&](const Term& term) {
      const Key key = key_of(term.text);
      line.form =
          line.form * 31 + (term.is_value() || term.text.find('-') != term.text.npos ? 1 : key);
      if (term.is_value() && term.text.size() > 2 && mentions.was_said(key)) ++said_values[key];
    });
    ++forms[line.form];
    lines.push_back(line);
  }
  const size_t alike = std::ranges::count_if(
      lines, [&](const OutputLine& line) { return forms[line.form] >= kFewestAlike; });
  const double sameness = static_cast<double>(alike) / static_cast<double>(lines.size());

  std::unordered_map<Key, double> seen;
  for (OutputLine& line : lines) {
    count_work(std::ssize(line.text));
    const double own = intrinsic_salience(line.text, mentions);
    const bool is_rare = forms[line.form] < kFewestAlike;
    const double rank = lines.size() <= kFewLines ? 1 : ++seen[line.form];  // among its like
    const bool is_routine = !is_rare && lines.size() > kFewLines && own < kAlarming;
    line.salience = (own + (is_rare ? 3 * sameness : 0)) / (is_routine ? 2 * rank : rank);
    double spoken_of = 0;
    for (const Term& value : values_of(line.text)) {
      const auto found = said_values.find(key_of(value.text));
      if (found != said_values.end()) spoken_of += 1.5 / static_cast<double>(found->second);
    }
    line.salience += std::min(spoken_of, 3.0);
  }
  lines.back().salience += forms[lines.back().form] < kFewestAlike ? 1.5 : 0.5;
  return lines;
}

Excerpt joined_excerpt(std::span<OutputLine> lines) {
  Excerpt excerpt{.salience = lines[0].salience};
  std::ranges::sort(lines, {}, &OutputLine::index);
  for (const OutputLine& line : lines) {
    excerpt.text += (excerpt.text.empty() ? "" : " | ") + one_line(line.text);
  }
  return excerpt;
}

}  // namespace

std::string as_lines(std::string_view output) {
  const std::string_view text = trimmed(output);
  if (text.size() <= kLargestOutput && (text.starts_with('{') || text.starts_with('['))) {
    std::string lines;
    if (const std::optional<Json> json = try_parse_json(text)) flatten("", *json, lines);
    if (!lines.empty()) return lines;
  }
  return output.size() > kLargestOutput ? without_middle(output, kLargestOutput)
                                        : std::string(output);
}

bool reports_failure(std::string_view lines, bool only_reads) {
  const std::vector<std::string_view> all = output_lines(lines);
  if (all.empty()) return false;
  const size_t count = std::min(all.size(), kLinesAtEachEnd);
  const auto start = std::span(all).first(std::min(all.size(), kLinesOfHeader));
  const auto end = std::span(all).last(count);
  if (Cues(all[0]).has(Cue::kRefusal) && (all.size() <= 2 || all[0].starts_with("The tool"))) {
    return true;
  }
  // A log may tell how some other program ended, and a script how it would. So a client's header,
  // before the line "Output:", counts first.
  const auto body = std::ranges::find(start, "Output:");
  const auto header = start.first(body == start.end() ? 0 : body - start.begin());
  for (const auto part : {header, end, start}) {
    for (const std::string_view line : part) {
      if (only_reads && is_digit(line[0])) continue;
      if (const auto code = exit_code_in(line, only_reads)) return *code != 0;
    }
  }
  if (only_reads) return all[0].starts_with("Error") || all[0].starts_with("error");
  const int status = http_status_in(all[0]).value_or(0);
  if (status >= 400 && status < 600) return true;
  if (!reports_error(all.back()) && Cues(all.back()).has(Cue::kSuccess) && all.size() > 1) {
    return false;
  }
  return reports_error(all[0]) || std::ranges::any_of(end, reports_error);
}

std::vector<Excerpt> excerpts_of(std::string_view lines, const Mentions& mentions) {
  std::vector<std::string_view> texts = output_lines(lines);
  if (texts.empty()) return {};
  // That it succeeded goes without saying, and so does a client's header that ends with that.
  if (texts.size() > 1 && exit_code_in(texts.back()) == 0) texts.pop_back();
  for (size_t count = std::min(texts.size() - 1, kLinesAtEachEnd); count > 0; --count) {
    if (exit_code_in(texts[count - 1]) != 0) continue;
    texts.erase(texts.begin(), texts.begin() + static_cast<ptrdiff_t>(count));
    break;
  }
  std::vector<OutputLine> best = scored_lines(texts, mentions);
  std::ranges::stable_sort(best, std::greater(), &OutputLine::salience);
  if (lines.size() <= kShortOutput) return {joined_excerpt(best)};

  std::vector<Excerpt> excerpts;
  for (std::span<OutputLine> rest = best; !rest.empty() && excerpts.size() < kMostExcerpts;) {
    if (!excerpts.empty() && rest[0].salience < 1) break;
    size_t count = 1;
    for (size_t bytes = rest[0].text.size(); count < rest.size(); ++count) {
      bytes += rest[count].text.size();
      if (bytes > kLongestExcerpt || rest[count].salience < std::max(rest[0].salience / 2, 1.0))
        break;
    }
    excerpts.push_back(joined_excerpt(rest.first(count)));
    rest = rest.subspan(count);
  }
  return excerpts;
}

}  // namespace tacit::handoff
