#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/reply.h"
#include "tokenizer/tokenizer.h"

namespace tacit::test {

enum class Markers { kTokens, kText };

// Byte-level, with no merges: the id of a byte is its value. It has every family's control tokens,
// and with kTokens their markers too. `words` are its last tokens, which encode() never yields.
Tokenizer markup_tokenizer(Markers markers, std::span<const std::string> words = {});

// The tokens that end a turn in any family.
std::vector<TokenId> turn_enders(const Tokenizer& tokenizer);

// `parameters` is the JSON text of a schema.
Tool tool(const std::string& name, std::string_view parameters = "{}");

// The parts of the reply of a model that says `tokens`. Unless a stop token or the parser ends it,
// it is cut short.
std::vector<Reply> recite_parts(ReplyRequest request, const Tokenizer& tokenizer,
                                std::span<const TokenId> tokens);
Reply joined(std::vector<Reply> parts);

// Such as `R(hm) T(Yes.) f({"a": 1})`, with "..." after a call that did not end.
std::string outline(const Reply& reply);

}  // namespace tacit::test
