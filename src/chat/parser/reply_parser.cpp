#include "chat/parser/reply_parser.h"

#include <utility>

#include "chat/white_space.h"

namespace tacit {

using Reasoning = ParserOptions::Reasoning;

ReplyParser::ReplyParser(ParserOptions options, const Tokenizer& tokenizer)
    : options_(std::move(options)),
      tokenizer_(tokenizer),
      lexer_(tokenizer, options_.reasoning != Reasoning::kNever, options_.calls),
      state_(options_.reasoning == Reasoning::kOpen       ? State::kReasoning
             : options_.reasoning == Reasoning::kIfOpened ? State::kStart
                                                          : State::kAnswer) {}

std::vector<Segment> ReplyParser::push(TokenId token) {
  const auto receive = [this](Lexeme lexeme) { read(lexeme); };
  if (lexer_.is_marker_token(token)) {
    lexer_.push_text(decoder_.finish(), receive);
    lexer_.push_marker_token(token, receive);
  } else if (call_ || !options_.skip_control_tokens || !tokenizer_.is_control(token)) {
    const bool is_first = std::exchange(options_.starts_text, false);
    lexer_.push_text(is_first ? decoder_.push(tokenizer_.decode({&token, 1}))
                              : decoder_.push(tokenizer_.piece(token)),
                     receive);
  }
  return writer_.take();
}

std::vector<Segment> ReplyParser::finish(bool cut_short) {
  const auto receive = [this](Lexeme lexeme) { read(lexeme); };
  lexer_.push_text(decoder_.finish(), receive);
  lexer_.finish(receive);
  if (state_ == State::kStart) writer_.add_text(leading_space_);
  if (state_ == State::kReasoning) {
    writer_.end_reasoning();
    if (!cut_short) answer_with_reasoning();
  }
  if (call_) call_->finish(cut_short);
  writer_.finish();
  return writer_.take();
}

void ReplyParser::read(Lexeme lexeme) {
  switch (state_) {
    case State::kStart:
      return read_start(lexeme);
    case State::kReasoning:
      return read_reasoning(lexeme);
    case State::kAnswer:
      return read_answer(lexeme);
  }
}

void ReplyParser::read_start(Lexeme lexeme) {
  if (is_blank(lexeme.text)) {
    leading_space_ += lexeme.text;
  } else if (lexeme.marker == Marker::kOpenReasoning) {
    state_ = State::kReasoning;
  } else if (lexeme.marker == Marker::kCloseReasoning) {
    read_reasoning(lexeme);
  } else {
    state_ = State::kAnswer;
    writer_.add_text(leading_space_);
    read_answer(lexeme);
  }
}

void ReplyParser::read_reasoning(Lexeme lexeme) {
  if (lexeme.marker == Marker::kCloseReasoning) {
    thoughts_.clear();
    writer_.end_reasoning();
    state_ = State::kAnswer;
    return;
  }
  // Some models open it again, although the prompt has.
  if (lexeme.marker == Marker::kOpenReasoning && thoughts_.empty()) return;
  writer_.add_reasoning(lexeme.text);
  if (lexeme.marker != Marker::kNone || thoughts_.empty() ||
      thoughts_.back().marker != Marker::kNone) {
    thoughts_.push_back({lexeme.marker, {}});
  }
  thoughts_.back().text += lexeme.text;
}

void ReplyParser::read_answer(Lexeme lexeme) {
  if (call_) {
    const CallReader::Status status = call_->read(lexeme);
    if (status == CallReader::Status::kReading) return;
    call_.reset();
    if (status == CallReader::Status::kEnded) return;
  }
  const bool takes_bare_call =
      options_.calls != nullptr && options_.calls->markers.open_call.empty() && !writer_.has_text();
  if (lexeme.marker == Marker::kOpenCall && !(options_.verbatim && writer_.has_text())) {
    open_call(lexeme.text);
  } else if (takes_bare_call && lexeme.is('{')) {
    open_call("");
    call_->read(lexeme);
  } else {
    const bool separates_calls = takes_bare_call && writer_.calls() > 0 && lexeme.is(';');
    const bool is_section =
        lexeme.marker == Marker::kOpenSection || lexeme.marker == Marker::kCloseSection;
    if (!separates_calls && !is_section) writer_.add_text(lexeme.text);
  }
}

void ReplyParser::open_call(std::string_view opening) {
  using Shape = CallSyntax::Shape;
  const Shape shape = options_.calls->shape;
  const auto start_reading = shape == Shape::kTagged     ? read_tagged_call
                             : shape == Shape::kJsonList ? read_call_list
                                                         : read_json_call;
  call_ = start_reading(opening, options_, writer_);
}

// The model has ended its turn without closing its reasoning, so that is all the answer there is.
void ReplyParser::answer_with_reasoning() {
  state_ = State::kAnswer;
  for (const auto& [marker, text] : std::exchange(thoughts_, {})) {
    if (marker != Marker::kNone) {
      read_answer({marker, text});
      continue;
    }
    for (const char& byte : text) read_answer({.text = {&byte, 1}});
  }
}

}  // namespace tacit
