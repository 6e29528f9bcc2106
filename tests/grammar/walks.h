#pragma once

#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/matcher.h"
#include "grammar/spec.h"
#include "tokenizer/tokenizer.h"

namespace tacit::test {

// Has every byte, tokens that straddle JSON's punctuation or split a character, and the special
// tokens <|end|>, <think>, </think>, <tool_call>, </tool_call>, and GLM's four tags for arguments.
const Tokenizer& walk_tokenizer();

TokenId special(std::string_view text);

std::shared_ptr<const Grammar> compile(const GrammarSpec& spec);

// Whether the grammar allows the whole of `text`, in which special tokens are recognised. It fails
// the test unless several tokenisations agree, and each mask agrees with advance().
bool allows(const std::shared_ptr<const Grammar>& grammar, std::string_view text);

void expect_language(const GrammarSpec& spec, const std::vector<std::string>& allowed,
                     const std::vector<std::string>& forbidden);

// A reply of random allowed tokens, or nothing if it grows too long. It fails the test at a dead
// end, or if a mask has a token that advance() refuses, or lacks one that it takes.
std::optional<std::string> random_reply(const std::shared_ptr<const Grammar>& grammar,
                                        std::mt19937& random);

}  // namespace tacit::test
