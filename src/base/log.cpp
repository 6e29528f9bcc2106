#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>
#include <mutex>
#include <string>

namespace tacit::log {
namespace {

struct Voice {
  std::mutex mutex;
  std::string prefix;
  Level least = Level::kInfo;
} voice;

spdlog::logger make_logger() {
  spdlog::logger logger("tacit", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern("%H:%M:%S.%e %^%l%$ %v");
  return logger;
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20 || byte == 0x7f) {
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
  if (level < voice.least) return;
  const std::string line = voice.prefix + escape_controls(message);
  logger.log(spdlog_level(level), spdlog::string_view_t(line));
}

void speak_as(std::string_view speaker, Level least) {
  const std::scoped_lock lock(voice.mutex);
  voice.prefix = escape_controls(speaker) + ": ";
  voice.least = least;
}

}  // namespace tacit::log
