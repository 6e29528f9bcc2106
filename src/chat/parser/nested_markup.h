#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/function_ref.h"
#include "chat/call_syntax.h"
#include "chat/parser/lexeme.h"

namespace tacit {

// A value has met the opening of a key. Either it really holds such markup, or its own closing tag
// is missing. `rest` is all of the reply from that opening on, and `is_new_key` says whether a key,
// written with special tokens or not, could be the call's next. Returns how many of the runs belong
// to the value, or nothing if that is in doubt.
std::optional<size_t> end_of_value(std::span<const LexemeLog::Run> rest, const CallSyntax& syntax,
                                   FunctionRef<bool(std::string_view, bool)> is_new_key,
                                   bool cut_short);

}  // namespace tacit
