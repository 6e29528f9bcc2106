#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "chat/parser/answer_reader.h"
#include "chat/parser/marker_lexer.h"
#include "chat/parser/options.h"
#include "chat/parser/segment_writer.h"
#include "chat/utf8_decoder.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

// Parts a model's tokens into reasoning, text and tool calls, as they come. No output is an error,
// and the result does not depend on how the text falls into ordinary tokens.
class ReplyParser {
 public:
  // `tokenizer` must outlive this.
  ReplyParser(ParserOptions options, const Tokenizer& tokenizer);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  // Each returns the pieces of segments that it makes certain.
  std::vector<Segment> push(TokenId token);
  std::vector<Segment> finish(bool cut_short);

  bool in_reasoning() const { return state_ == State::kReasoning; }
  int64_t characters() const { return decoder_.characters(); }
  const SegmentWriter& written() const { return writer_; }

 private:
  enum class State { kStart, kReasoning, kAnswer };

  void read(Lexeme lexeme);
  void read_start(Lexeme lexeme);
  void read_reasoning(Lexeme lexeme);
  void answer_with_last_calls();

  ParserOptions options_;
  const Tokenizer& tokenizer_;
  Utf8Decoder decoder_;
  MarkerLexer lexer_;
  SegmentWriter writer_{options_};
  State state_;
  std::string leading_space_;
  LexemeLog thoughts_;  // the reasoning so far
  AnswerReader answer_{options_, writer_};
};

}  // namespace tacit
