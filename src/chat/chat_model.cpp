#include "chat/chat_model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "chat/call_grammar.h"
#include "chat/json.h"
#include "chat/prompt.h"
#include "chat/reply_memory.h"
#include "chat/template_traits.h"

namespace tacit {
namespace {

// A bias that no logit makes up for.
constexpr float kBanned = -1e30f;

struct KnownTemplate {
  KnownTemplate(ChatTemplate source, const Tokenizer& tokenizer, std::span<const TokenId> stops)
      : program(std::move(source)), traits(program, tokenizer, stops) {}

  ChatTemplate program;
  TemplateTraits traits;
};

void add_defaults(Conversation& conversation, const Json& defaults) {
  if (defaults.empty()) return;
  Json variables = parse_json(conversation.template_variables);
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) {
    const bool is_switch = name == "enable_thinking" || name == "thinking";
    if (is_switch && conversation.thinking.enabled) continue;
    if (name == "reasoning_effort" && conversation.thinking.effort) continue;
    variables.emplace(name, Json(value));
  }
  conversation.template_variables = json_text(variables);
}

void expect_calls(const Conversation& conversation, const CallSyntax& syntax,
                  ParserOptions& parsing) {
  parsing.calls = &syntax;
  parsing.tools = std::make_shared<ToolTypes>(conversation.tools);
  parsing.single_call = !conversation.tool_choice.parallel;
  for (const Message& message : conversation.messages) {
    parsing.earlier_calls += std::ssize(message.tool_calls);
  }
}

// The tools stay in the prompt, so the model has to be kept from starting a call.
void ban_calls(const CallSyntax& syntax, const Tokenizer& tokenizer, SamplingParams& sampling) {
  for (const std::string_view marker : {syntax.markers.open_section, syntax.markers.open_call}) {
    for (const TokenId token : tokenizer.encode(marker)) {
      if (!tokenizer.is_markup(token)) continue;
      std::erase_if(sampling.logit_bias, [&](const auto& bias) { return bias.first == token; });
      sampling.logit_bias.emplace_back(token, kBanned);
    }
  }
}

void limit_reasoning(Prompt::Reasoning state, std::optional<int64_t> budget,
                     const Tokenizer& tokenizer, GenerationRequest& generation,
                     std::optional<GrammarSpec>& format) {
  const bool is_open = state == Prompt::Reasoning::kOpen;
  const std::optional<TokenId> end = tokenizer.find_special(kThinkEnd);
  if (end && (is_open || tokenizer.find_special(kThink))) {
    generation.reasoning = ReasoningSpan{.end = *end, .budget = budget};
    if (!is_open) generation.reasoning->opening = tokenizer.encode('\n' + std::string(kThink));
  } else if (is_open && (format || budget)) {
    // The engine knows the end of the reasoning only as a token, so here the grammar spells it.
    using G = GrammarSpec;
    const std::string close(kThinkEnd);
    const auto most =
        static_cast<int32_t>(std::min<int64_t>(budget.value_or(INT32_MAX), INT32_MAX));
    format = G::sequence({G::text({close}, most), G::literal(close), format.value_or(G::text())});
  }
}

}  // namespace

struct ChatModel::Implementation {
  Implementation(ChatTemplate chat_template, const Tokenizer& vocabulary, ChatOptions options)
      : tokenizer(vocabulary),
        plain(std::move(chat_template), tokenizer, options.stop_tokens),
        default_variables(parse_json(options.default_variables)) {
    if (options.tool_template) {
      with_tools.emplace(std::move(*options.tool_template), tokenizer, options.stop_tokens);
    }
    if (options.remembered_tokens > 0) {
      memory.emplace(tokenizer, options.stop_tokens, options.remembered_tokens);
    }
  }

  const Tokenizer& tokenizer;
  KnownTemplate plain;
  std::optional<KnownTemplate> with_tools;
  Json default_variables;
  std::optional<ReplyMemory> memory;
};

ChatModel::ChatModel(ChatTemplate chat_template, const Tokenizer& tokenizer, ChatOptions options)
    : implementation_(std::make_unique<Implementation>(std::move(chat_template), tokenizer,
                                                       std::move(options))) {}

ChatModel::~ChatModel() = default;

void ChatModel::prepare(Conversation conversation, ReplyRequest& request,
                        std::optional<GrammarSpec>& format) const {
  auto& [tokenizer, plain, with_tools, default_variables, memory] = *implementation_;
  const bool has_tools = !conversation.tools.empty();
  const auto& [program, traits] = has_tools && with_tools ? *with_tools : plain;
  const CallSyntax& syntax = *traits.syntax;
  add_defaults(conversation, default_variables);

  Prompt prompt = build_prompt(conversation, program, traits, tokenizer);
  if (memory && has_tools && traits.stops_before_results) {
    auto [tokens, remember] = memory->recall(conversation, std::move(prompt.tokens),
                                             tokenizer.encode(syntax.layout.after_calls));
    prompt.tokens = std::move(tokens);
    if (conversation.add_generation_prompt && !conversation.continue_final_message) {
      request.on_whole = std::move(remember);
    }
  }
  request.generation.prompt = std::move(prompt.tokens);

  ParserOptions& parsing = request.parsing;
  const bool is_open = prompt.reasoning == Prompt::Reasoning::kOpen;
  const bool may_open = traits.has_reasoning && prompt.reasoning == Prompt::Reasoning::kUntouched;
  parsing.starts_text = !conversation.continue_final_message;
  parsing.verbatim = format.has_value();
  parsing.trim_reasoning = traits.trims_reasoning;
  if (is_open) {
    parsing.reasoning = ParserOptions::Reasoning::kOpen;
  } else if (may_open || (!format && parsing.starts_text &&
                          (traits.has_reasoning || tokenizer.find_special(kThink)))) {
    parsing.reasoning = ParserOptions::Reasoning::kIfOpened;
  }

  if (has_tools && conversation.tool_choice.mode == ToolChoice::Mode::kNone) {
    ban_calls(syntax, tokenizer, request.generation.sampling);
  } else if (has_tools) {
    expect_calls(conversation, syntax, parsing);
  }
  format = reply_grammar(conversation, syntax, std::move(format));
  parsing.trust_numbers = !format;
  if (is_open || may_open) {
    limit_reasoning(prompt.reasoning, conversation.thinking.budget, tokenizer, request.generation,
                    format);
  }
}

}  // namespace tacit
