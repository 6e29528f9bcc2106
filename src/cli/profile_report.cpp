#include "cli/profile_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "runtime/least_time.h"

namespace tacit {
namespace {

struct Line {
  std::string name;
  double seconds = 0;
  Work work;
};

double seconds_between(std::chrono::steady_clock::time_point start,
                       std::chrono::steady_clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

double all_multiply_adds(const Work& work) {
  return std::reduce(work.multiply_adds.begin(), work.multiply_adds.end());
}

// The last line is the whole step.
std::vector<Line> sum_by_op(const ProfiledPhase& phase) {
  std::vector<Line> lines{{"between ops", phase.seconds}};
  Line whole{"whole step", phase.seconds};
  for (const OpEvent& event : phase.events) {
    auto line = std::ranges::find(lines, event.name, &Line::name);
    if (line == lines.end()) line = lines.insert(line, {event.name});
    const double seconds = seconds_between(event.start, event.end);
    line->seconds += seconds;
    line->work += event.work;
    lines.front().seconds -= seconds;
    whole.work += event.work;
  }
  std::ranges::stable_sort(lines, std::greater(), &Line::seconds);
  lines.push_back(whole);
  return lines;
}

std::string format_phase(const ProfiledPhase& phase, const Ceilings& ceilings) {
  const std::vector<Line> lines = sum_by_op(phase);
  size_t width = 0;
  for (const Line& line : lines) width = std::max(width, line.name.size());

  const auto steps = static_cast<double>(phase.steps);
  std::string table = fmt::format("\n{}: {} tokens in {} step{}, {:.1f} tokens/s\n", phase.name,
                                  phase.tokens, phase.steps, phase.steps == 1 ? "" : "s",
                                  static_cast<double>(phase.tokens) / phase.seconds);
  table += fmt::format("{:<{}}{:>10}{:>7}{:>10}{:>10}{:>12}\n", "op, per step", width, "ms", "time",
                       "MB read", "G mult", "of ceiling");
  for (const auto& [name, seconds, work] : lines) {
    const auto [reading, multiplying] = least_time(work, ceilings);
    table += fmt::format("{:<{}}{:>10.3f}{:>6.1f}%{:>10.2f}{:>10.3f}", name, width,
                         1e3 * seconds / steps, 100 * seconds / phase.seconds,
                         work.bytes / 1e6 / steps, all_multiply_adds(work) / 1e9 / steps);
    if (work.bytes > 0) {
      table += fmt::format("{:>11.0f}% {}", 100 * std::max(reading, multiplying) / seconds,
                           reading > multiplying ? "memory" : "arithmetic");
    }
    table += '\n';
  }
  return table;
}

std::string format_ranks(const ProfiledPhase& phase) {
  std::string table = fmt::format("\n{:<18}{:>16}{:>16}{:>16}\n", "rank, ms per step", "compute",
                                  "collectives", "waiting");
  const auto cell = [&](double seconds) {
    return fmt::format("{:>9.3f}{:>6.1f}%", 1e3 * seconds / static_cast<double>(phase.steps),
                       100 * seconds / phase.seconds);
  };
  double all_compute = 0;
  for (int rank = 0; const auto& [compute, collectives, waiting] : phase.ranks) {
    table += fmt::format("{:<18}{}{}{}\n", rank++, cell(compute), cell(collectives), cell(waiting));
    all_compute += compute;
  }
  const auto tokens = static_cast<double>(phase.tokens);
  return table + fmt::format(
                     "ceiling if collectives were free: {:.1f} tokens/s; with the work even too, "
                     "{:.1f}\n",
                     tokens / (phase.seconds - phase.ranks.front().collectives),
                     tokens * static_cast<double>(phase.ranks.size()) / all_compute);
}

}  // namespace

std::string format_profile(std::span<const ProfiledPhase> phases, const Ceilings& ceilings) {
  const auto [quantised, bf16, floats] = ceilings.multiply_adds;
  std::string text = fmt::format(
      "ceilings: {:.1f} GB/s; G multiply-adds/s: {:.0f} quantised, {:.0f} BF16, {:.0f} float\n",
      ceilings.bytes / 1e9, quantised / 1e9, bf16 / 1e9, floats / 1e9);
  for (const ProfiledPhase& phase : phases) {
    text += format_phase(phase, ceilings);
    if (phase.ranks.size() > 1) text += format_ranks(phase);
  }
  return text;
}

std::string format_trace(std::span<const ProfiledPhase> phases) {
  using Json = nlohmann::json;
  Json events = Json::array();
  for (const ProfiledPhase& phase : phases) {
    for (const OpEvent& event : phase.events) {
      const auto origin = phases.front().events.front().start;
      events.push_back(
          {{"name", event.name},
           {"cat", phase.name},
           {"ph", "X"},
           {"pid", 1},
           {"tid", 1},
           {"ts", 1e6 * seconds_between(origin, event.start)},
           {"dur", 1e6 * seconds_between(event.start, event.end)},
           {"args",
            {{"bytes", event.work.bytes}, {"multiply_adds", all_multiply_adds(event.work)}}}});
    }
  }
  return Json{{"traceEvents", events}}.dump() + '\n';
}

}  // namespace tacit
