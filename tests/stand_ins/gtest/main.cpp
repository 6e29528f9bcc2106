// Runs the tests, and takes GoogleTest's --gtest_filter and --gtest_list_tests.

#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>
#include <span>
#include <string_view>

namespace testing::internal {
namespace {

struct Outcome {
  bool failed = false;
  bool skipped = false;
  std::vector<std::string> traces;
};

Outcome outcome;

bool matches_any(const std::string& name, const std::string& patterns) {
  std::istringstream list(patterns);
  for (std::string pattern; std::getline(list, pattern, ':');) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
  }
  return false;
}

// `filter` is WANTED[-UNWANTED].
bool is_chosen(const std::string& name, const std::string& filter) {
  const size_t minus = filter.find('-');
  return (minus == 0 || matches_any(name, filter.substr(0, minus))) &&
         (minus == std::string::npos || !matches_any(name, filter.substr(minus + 1)));
}

void list(const Test& test) {
  const size_t name = test.name.find('.') + 1;
  std::cout << test.name.substr(0, name) << "\n  " << test.name.substr(name) << '\n';
}

bool passes(const Test& test) {
  outcome = {};
  std::cout << "[ RUN      ] " << test.name << '\n';
  const auto start = std::chrono::steady_clock::now();
  try {
    test.run();
  } catch (const std::exception& error) {
    Report{"exception", 0, error.what()} = Message();
  }
  const char* verdict = outcome.skipped ? "[  SKIPPED ] " : "[       OK ] ";
  std::cout << (outcome.failed ? "[  FAILED  ] " : verdict) << test.name << " ("
            << (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1)
            << " ms)\n";
  return !outcome.failed;
}

}  // namespace

std::vector<std::function<void(std::vector<Test>&)>>& instantiations() {
  static std::vector<std::function<void(std::vector<Test>&)>> all;
  return all;
}

bool skipped() {
  return outcome.skipped;
}

void Report::operator=(const Message& message) const {
  (problem.empty() ? outcome.skipped : outcome.failed) = true;
  std::cout << file << ':' << line << ": " << problem << '\n';
  if (!message.text.empty()) std::cout << "  " << message.text << '\n';
  for (const std::string& trace : outcome.traces) std::cout << "  in " << trace << '\n';
}

Trace::Trace(const Message& message) {
  outcome.traces.push_back(message.text);
}

Trace::~Trace() {
  outcome.traces.pop_back();
}

}  // namespace testing::internal

int main(int argc, char** argv) {
  using namespace testing::internal;
  std::string filter = "*";
  bool listing = false;
  for (const std::string_view argument : std::span(argv, argc)) {
    if (argument.starts_with("--gtest_filter=")) filter = argument.substr(argument.find('=') + 1);
    if (argument == "--gtest_list_tests") listing = true;
  }
  std::vector<Test> tests;
  for (const auto& instantiate : instantiations()) instantiate(tests);
  std::erase_if(tests, [&](const Test& test) { return !is_chosen(test.name, filter); });
  std::cout << std::unitbuf;
  if (listing) {
    std::ranges::for_each(tests, list);
    return 0;
  }
  return !tests.empty() && std::ranges::count_if(tests, passes) == std::ssize(tests) ? 0 : 1;
}
