#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

// The program's view of CLI11, which takes most of a minute to compile and so stays in one file.
namespace tacit {

// A mistake on the command line.
class WrongCall : public Error {
 public:
  using Error::Error;
};

struct Between {
  int64_t least = 0;
  int64_t most = 0;
};

// Far above any use, and low enough that products of such counts do not overflow.
constexpr int64_t kMaxCount = 1 << 20;

// A flag, or a positional argument if its name has no dash.
class Flag {
 public:
  explicit Flag(CLI::Option& option) : option_(&option) {}

  Flag required() const;
  Flag type_name(const std::string& name) const;  // such as FILE
  Flag shown_default(const std::string& text) const;

  // `problem` says what is wrong with a value, as in "must be a JSON object", or nothing.
  Flag check(std::function<std::string(const std::string&)> problem) const;

 private:
  CLI::Option* option_;
};

// The program or one of its subcommands. The help shows the present value of a flag's variable as
// its default, unless that is empty or out of range. The last use of a flag wins.
class Command {
 public:
  explicit Command(CLI::App& app) : app_(&app) {}

  Command subcommand(const std::string& name, const std::string& help) const;
  void require_subcommand() const;
  void footer(const std::string& text) const;
  void group(const std::string& heading) const;  // of the flags that follow

  // Makes options that live as long as the command, which passes them to `run` if it is chosen.
  template <class Options>
  Options& runs(void (*run)(const Options&)) const {
    const auto options = std::make_shared<Options>();
    on_chosen([options, run] { run(*options); });
    return *options;
  }

  // `check` is called before the command runs, and throws a WrongCall if the flags conflict.
  void validate(std::function<void()> check) const;

  // Before the command runs, `words` gets the uses of the flags that are added after this call.
  void record_later_flags(std::vector<std::string>& words) const;

  // "--on,!--off" names a pair.
  Flag toggle(const std::string& name, bool& value, const std::string& help) const;

  // For a string or a path, optional or not. It must not be empty: an unset shell variable must
  // not, for one, switch off the API key.
  template <class T>
  Flag text(const std::string& name, T& value, const std::string& help) const {
    const Flag flag = add_text(name, [&value](const std::string& text) { value = text; }, help);
    if constexpr (std::is_same_v<T, std::string>) flag.shown_default(value);
    return flag;
  }

  // Every use adds its text, which must not be empty, to `values`.
  Flag texts(const std::string& name, std::vector<std::string>& values,
             const std::string& help) const;

  // Every use adds to `values`: a JSON array of strings, as vLLM takes, or words between commas.
  Flag list(const std::string& name, std::vector<std::string>& values,
            const std::string& help) const;

  // For any integer type, optional or not.
  template <class T>
  Flag integer(const std::string& name, T& value, Between range, const std::string& help) const {
    const Flag flag = add_integer(name, [&value](int64_t number) { value = number; }, range, help);
    if constexpr (std::is_integral_v<T>) {
      if (std::cmp_greater_equal(value, range.least) && std::cmp_less_equal(value, range.most)) {
        flag.shown_default(std::to_string(value));
      }
    }
    return flag;
  }

  Flag number(const std::string& name, double& value, double least, double most,
              const std::string& help) const;

  Flag seconds(const std::string& name, std::chrono::milliseconds& time, double least,
               const std::string& help) const;

  // Only for the help: read_launch_line() puts the file's flags in its place.
  void config_file(const std::string& name, const std::string& help) const;

  // Such as 500MB or 2TiB.
  Flag size(const std::string& name, int64_t& bytes, const std::string& help) const;

  template <class Enum>
  Flag choice(const std::string& name, Enum& value, const std::map<std::string, Enum>& choices,
              const std::string& help) const {
    std::vector<std::string> words;
    std::string present;
    for (const auto& [word, meaning] : choices) {
      words.push_back(word);
      if (meaning == value) present = word;
    }
    const auto take = [&value, choices](const std::string& word) { value = choices.at(word); };
    return add_word(name, take, words, help).shown_default(present);
  }

 private:
  using Checks = std::vector<std::function<void()>>;
  using TakeText = std::function<void(const std::string&)>;

  void on_chosen(std::function<void()> run) const;
  Flag add_text(const std::string& name, const TakeText& take, const std::string& help) const;
  Flag add_word(const std::string& name, const TakeText& take,
                const std::vector<std::string>& words, const std::string& help) const;
  Flag add_integer(const std::string& name, const std::function<void(int64_t)>& take, Between range,
                   const std::string& help) const;

  CLI::App* app_;
  std::shared_ptr<Checks> checks_ = std::make_shared<Checks>();
};

struct Program {
  std::string name;
  std::string description;
  std::function<std::string()> version;
  std::function<void(const Command&)> add_commands;
};

// Runs the command that the arguments choose, and lets its exceptions through. Returns false if the
// call was wrong, having said why.
bool run_command_line(const Program& program, int argc, char** argv);

}  // namespace tacit
