#include "base/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/details/os.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <memory>
#include <mutex>
#include <string>

#include "base/escapes.h"
#include "base/quiet_log.h"
#include "base/standard_error.h"

namespace tacit::log {
namespace {

struct Voice {
  std::mutex mutex;
  std::string prefix;
  Level least = Level::kInfo;
  int quiet_scopes = 0;
} voice;

class StandardErrorSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    std::string line(buffer.data(), buffer.size());
    if (coloured_) {
      line.insert(message.color_range_end, "\033[m");
      line.insert(message.color_range_start, message.level == spdlog::level::err    ? "\033[1;31m"
                                             : message.level == spdlog::level::warn ? "\033[1;33m"
                                                                                    : "\033[32m");
    }
    write_standard_error(line);
  }

  void flush_() override {}

  bool coloured_ =
      spdlog::details::os::in_terminal(stderr) && spdlog::details::os::is_color_terminal();
};

spdlog::logger make_logger() {
  spdlog::logger logger("tacit", std::make_shared<StandardErrorSink>());
  logger.set_pattern("%H:%M:%S.%e %^%l%$ %v");
  return logger;
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (is_control_character(byte)) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else {
      escaped += character;
    }
  }
  return escaped;
}

spdlog::level::level_enum spdlog_level(Level level) {
  if (level == Level::kError) return spdlog::level::err;
  return level == Level::kWarning ? spdlog::level::warn : spdlog::level::info;
}

}  // namespace

void write(Level level, std::string_view message) {
  static spdlog::logger logger = make_logger();
  const std::scoped_lock lock(voice.mutex);
  if (level < (voice.quiet_scopes > 0 ? Level::kError : voice.least)) return;
  const std::string line = voice.prefix + escape_controls(message);
  logger.log(spdlog_level(level), spdlog::string_view_t(line));
}

void speak_as(std::string_view speaker, Level least) {
  const std::scoped_lock lock(voice.mutex);
  voice.prefix = speaker.empty() ? "" : escape_controls(speaker) + ": ";
  voice.least = least;
}

Quiet::Quiet() {
  const std::scoped_lock lock(voice.mutex);
  ++voice.quiet_scopes;
}

Quiet::~Quiet() {
  const std::scoped_lock lock(voice.mutex);
  --voice.quiet_scopes;
}

}  // namespace tacit::log
