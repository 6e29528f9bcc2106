#include "chat/parser/unopened_call.h"

#include <cctype>

#include "chat/white_space.h"

namespace tacit {

bool UnopenedCall::may_start(Lexeme lexeme, char previous, const ParserOptions& options) {
  const CallSyntax& syntax = *options.calls;
  const bool is_enclosed =
      syntax.markers.open_section.empty() && !syntax.markers.close_call.empty();
  if (lexeme.marker != Marker::kNone || !is_enclosed) return false;
  if (syntax.shape == CallSyntax::Shape::kJson) return lexeme.is('{') && previous != ' ';
  const bool in_sentence = std::isalnum(static_cast<unsigned char>(previous)) != 0 ||
                           previous == ' ' || previous == '_' || previous == '-';
  return !in_sentence && options.tools->has_name_starting(lexeme.text);
}

UnopenedCall::Verdict UnopenedCall::push(Lexeme lexeme) {
  const bool is_json = options_.calls->shape == CallSyntax::Shape::kJson;
  const Verdict verdict = is_json ? push_in_object(lexeme) : push_in_name(lexeme);
  if (verdict == Verdict::kUndecided) held_.add(lexeme);
  return verdict;
}

UnopenedCall::Verdict UnopenedCall::push_in_name(Lexeme lexeme) {
  const ToolTypes& tools = *options_.tools;
  if (lexeme.marker != Marker::kNone) {
    const bool fits = lexeme.marker == Marker::kOpenKey || lexeme.marker == Marker::kCloseCall;
    return fits && tools.has(start_) ? Verdict::kCall : Verdict::kText;
  }
  if (name_ended_) return Verdict::kText;
  name_ended_ = lexeme.is('\n');
  if (!name_ended_) start_ += lexeme.text;
  const bool fits = name_ended_ ? tools.has(start_) : tools.has_name_starting(start_);
  return fits ? Verdict::kUndecided : Verdict::kText;
}

UnopenedCall::Verdict UnopenedCall::push_in_object(Lexeme lexeme) {
  if (!object_) {
    object_.emplace();
    return Verdict::kUndecided;
  }
  if (!object_->in_string() && lexeme.marker != Marker::kNone) {
    return lexeme.marker == Marker::kCloseCall && name_ended_ ? Verdict::kCall : Verdict::kText;
  }
  if (object_->closed()) return is_blank(lexeme.text) ? Verdict::kUndecided : Verdict::kText;
  for (const char c : lexeme.text) object_->push(c);
  if (name_ended_ || is_blank(lexeme.text)) return Verdict::kUndecided;
  start_ += lexeme.text;
  for (const std::string_view key : {R"("name")", R"("arguments")"}) {
    name_ended_ = key == start_;
    if (key.starts_with(start_)) return Verdict::kUndecided;
  }
  return Verdict::kText;
}

}  // namespace tacit
