#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/parser/marker_lexer.h"
#include "chat/parser/options.h"
#include "chat/parser/segment_writer.h"

namespace tacit {

// Reads a tool call, or a list, from after the marker that opens it. Until it has found a name it
// writes nothing, and what turns out not to be a call is written as text.
class CallReader {
 public:
  enum class Status {
    kReading,
    kEnded,
    kEndedBefore,  // the lexeme belongs to what follows the call
  };

  CallReader(const ParserOptions& options, SegmentWriter& writer)
      : options_(options), writer_(writer) {}
  virtual ~CallReader() = default;

  virtual Status read(Lexeme lexeme) = 0;

  // The reply ends within the call. If the model chose that, the call is closed for it.
  virtual void finish(bool cut_short) = 0;

 protected:
  // Whether `name` is a tool's, or at least looks like one: the client can then tell the model.
  bool is_plausible(std::string_view name) const {
    return options_.tools->has(name) ||
           (!name.empty() && name.find_first_of(" \t\r\n\"'`<>{}[](),") == std::string_view::npos);
  }

  const ParserOptions& options_;
  SegmentWriter& writer_;
};

// `opening` is the text of the marker, if any.
std::unique_ptr<CallReader> read_tagged_call(std::string_view opening, const ParserOptions& options,
                                             SegmentWriter& writer);
std::unique_ptr<CallReader> read_json_call(std::string_view opening, const ParserOptions& options,
                                           SegmentWriter& writer);
std::unique_ptr<CallReader> read_call_list(std::string_view opening, const ParserOptions& options,
                                           SegmentWriter& writer);

}  // namespace tacit
