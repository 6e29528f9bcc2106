#include "chat/parser/call_reader.h"

#include <algorithm>

namespace tacit {

CallReader::CallReader(std::string_view opening, const ParserOptions& options,
                       SegmentWriter& writer)
    : options_(options),
      writer_(writer),
      // One marker opens all the calls of a list.
      is_marked_(options.calls->shape == CallSyntax::Shape::kJsonList ||
                 (!opening.empty() && opening.ends_with(options.calls->markers.open_call))) {}

bool CallReader::looks_like_name(std::string_view name) {
  return !name.empty() && name.find_first_of(" \t\r\n\"'`<>{}[](),") == std::string_view::npos;
}

bool CallReader::mentions_key(std::string_view stray, const ToolTypes::Parameters& parameters) {
  constexpr std::string_view kAroundKeys = "\"'=<>:{, \n";
  for (size_t begin = 0, end = 0; begin < stray.size(); begin = end + 1) {
    end = std::min(stray.find_first_of(kAroundKeys, begin), stray.size());
    const bool in_prose = end == stray.size() || stray[end] == ' ' || stray[end] == ',';
    if (!in_prose && parameters.named.contains(stray.substr(begin, end - begin))) return true;
  }
  return false;
}

}  // namespace tacit
