#include "evals/generation/reply_rules.h"

#include <algorithm>
#include <utility>

#include "evals/constraints/call_rule.h"
#include "evals/constraints/constraint.h"
#include "evals/constraints/schema.h"
#include "evals/constraints/schema_rule.h"
#include "evals/generation/chat_model.h"
#include "util/chat/chat_renderer.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/job.h"
#include "util/records/tools.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

OrderedJson ReadFileOrJson(const std::string& given, std::string_view option) {
  constexpr int64_t kMostBytes = 1'000'000;
  const bool is_json = Trimmed(given).starts_with('{') || Trimmed(given).starts_with('[');
  std::optional<MappedFile> file;
  if (!is_json) file.emplace(given);
  const std::string_view text = file ? file->text() : given;
  const std::string_view source = is_json ? option : given;
  Require(std::ssize(text) <= kMostBytes, "{} has {}, but the limit is {}", source,
          FormatBytes(std::ssize(text)), FormatBytes(kMostBytes));
  return ParseOrderedJson(text, source);
}

RuleId GivenSchemaRule(Grammar& grammar, OrderedJson schema) {
  // OpenAI's response formats and functions wrap their schemas.
  for (const char* key : {"json_schema", "function", "schema", "parameters", "input_schema"}) {
    if (!schema.contains("properties") && schema.contains(key)) schema = OrderedJson(schema[key]);
  }
  try {
    Require(!Schema(schema).keywords().empty() || schema.empty(),
            R"(it has no keyword of JSON Schema, such as "type" or "properties")");
    return SchemaRule(grammar, schema, JsonSyntax());
  } catch (const Error& error) {
    Fail("--schema: {}", error.what());
  }
}

RuleId ChoicesRule(Grammar& grammar, const std::vector<std::string>& choices,
                   const TokenIndex& tokens) {
  const RuleId rule = grammar.Choice();
  for (const std::string& choice : choices) {
    Require<UsageError>(
        !choice.empty() && !choice.starts_with(' ') && FindInvalidUtf8(choice) == std::string::npos,
        "--choices has {}, but each must be UTF-8 text that does not start with a space",
        Excerpt(choice));
    Require(tokens.FewestTokens(AsSymbols(choice))[0] < kNever,
            "--choices has {}, which the model's tokens cannot spell", Excerpt(choice));
    grammar.AddToChoice(rule, grammar.Literal(choice));
  }
  return rule;
}

// The prompt with the empty block of reasoning, if any, that the template puts before an answer.
std::vector<int32_t> EncodeUpToAnswer(Chat chat, const ChatFormat& format,
                                      const Tokenizer& tokenizer, bool parse_special) {
  constexpr std::string_view kAnswer = "ProbeAnswer";
  chat.messages.push_back({{"role", "assistant"}, {"content", kAnswer}});
  std::vector<int32_t> ids = EncodeLastReply(std::move(chat), format, parse_special).input_ids;
  for (std::string removed; !ids.empty() && removed.find(kAnswer) == std::string::npos;) {
    removed.insert(0, tokenizer.Spelling(ids.back()));
    ids.pop_back();
  }
  return ids;
}

// What training would teach the model to write for these calls, up to its stop token.
Symbols WriteCallsAfter(Chat chat, const OrderedJson& calls, const ChatFormat& format,
                        const TokenIndex& tokens) {
  const Symbols prompt = tokens.SymbolsOf(format.EncodePrompt(chat));
  chat.messages.push_back({{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}});
  Example example = EncodeLastReply(std::move(chat), format, /*parse_special=*/false);
  std::vector<int32_t>& ids = example.input_ids;
  std::vector<int32_t>& labels = example.labels;
  ids.resize(std::ranges::find_if(labels, [](int32_t id) { return id != kUnscored; }) -
             labels.begin());
  std::erase(labels, kUnscored);
  if (!labels.empty() && std::ranges::count(format.stop_ids(), labels.back()) > 0)
    labels.pop_back();
  const Symbols before = tokens.SymbolsOf(ids);
  const Symbols whole = before + tokens.SymbolsOf(labels);
  // The reply's first token may have taken in the end of the prompt.
  return whole.substr(whole.starts_with(prompt) ? prompt.size() : before.size());
}

}  // namespace

std::shared_ptr<const Constraint> ReplyRules::Hold(const auto& add_rule) const {
  Grammar grammar;
  const RuleId root = grammar.Sequence({grammar.Optional(grammar.Literal(" ")), add_rule(grammar)});
  auto constraint = std::make_shared<const Constraint>(std::move(grammar), root, tokens_);
  const int64_t fewest = constraint->fewest_tokens();
  Require(fewest < kNever, "no reply can match the schema: its rules contradict each other");
  Require<UsageError>(fewest <= max_tokens_.value_or(fewest),
                      "a valid reply may need {} tokens: raise --max-tokens", fewest);
  return constraint;
}

ReplyRules::ReplyRules(const GenerationOptions& options, const ModelSource& source,
                       Tokenizer tokenizer, std::optional<ChatFormat> format)
    : tokenizer_(std::move(tokenizer)),
      format_(std::move(format)),
      parse_special_(options.parse_special),
      requires_call_(options.require_call),
      max_tokens_(options.max_tokens) {
  if (options.tools) {
    tools_ = ReadTools(ReadFileOrJson(*options.tools, SpellOption("tools")), SpellOption("tools"));
    Require(!tools_.empty(), "--tools declares no tool");
  }
  if (!options.schema && options.choices.empty() && !requires_call_) return;
  GenerationSettings settings = options.For(source);
  if (format_) settings = ForReplies(settings, *format_);
  std::vector<int32_t>& banned = settings.sampling.suppressed_ids;
  banned.insert(banned.end(), settings.stop_ids.begin(), settings.stop_ids.end());
  const std::optional<CallMarks> marks = format_ ? format_->call_marks() : std::nullopt;
  tokens_ = std::make_shared<const TokenIndex>(tokenizer_, source.config.vocab_size, banned,
                                               marks ? marks->ids() : std::vector<int32_t>());
  if (options.schema) {
    const OrderedJson schema = ReadFileOrJson(*options.schema, SpellOption("schema"));
    constraint_ = Hold([&](Grammar& grammar) { return GivenSchemaRule(grammar, schema); });
  } else if (!options.choices.empty()) {
    constraint_ =
        Hold([&](Grammar& grammar) { return ChoicesRule(grammar, options.choices, *tokens_); });
  } else if (format_ && options.tools) {
    Chat chat;
    chat.tools = tools_;
    HoldToCalls(chat, *format_);
  }
}

std::shared_ptr<const Constraint> ReplyRules::HoldToCalls(const Chat& chat,
                                                          const ChatFormat& format) const {
  Require<UsageError>(!chat.tools.empty(), "--require-call needs tools: give --tools");
  // After a result the prompt may end otherwise, as in a block of reasoning that must be closed.
  const bool follows_result = !chat.messages.empty() && chat.messages.back().at("role") == "tool";
  const auto write = [&](const OrderedJson& tools, const OrderedJson& calls) {
    Chat probe;
    probe.tools = tools;
    probe.arguments = chat.arguments;
    probe.messages =
        follows_result ? ProbeMessages({"user", "call", "tool"}) : ProbeMessages({"user"});
    return WriteCallsAfter(std::move(probe), calls, format, *tokens_);
  };
  const std::string setting = chat.arguments.dump() + (follows_result ? "result" : "");
  std::shared_ptr<const CallForm>& form = forms_[setting];
  try {
    if (!form) form = std::make_shared<const CallForm>(FindCallForm(write));
  } catch (const Error& error) {
    Fail("--require-call cannot be used with this model: {}", error.what());
  }
  std::shared_ptr<const Constraint>& calls = calls_[setting + chat.tools.dump()];
  if (!calls) calls = Hold([&](Grammar& grammar) { return CallsRule(grammar, chat.tools, *form); });
  return calls;
}

Prompt ReplyRules::ToContinue(std::vector<int32_t> tokens) const {
  Require<UsageError>(tools_.is_null() && !requires_call_,
                      "--tools and --require-call need the chat template, not plain text");
  return {.tokens = std::move(tokens), .constraint = constraint_};
}

Prompt ReplyRules::ToAnswer(Chat chat) const {
  if (!format_) Fail("a chat needs a chat template");
  if (chat.tools.empty() && !tools_.is_null()) chat.tools = tools_;
  Prompt prompt;
  prompt.constraint = requires_call_ ? HoldToCalls(chat, *format_) : constraint_;
  prompt.tokens = constraint_ && format_->reasoning().is_expected
                      ? EncodeUpToAnswer(std::move(chat), *format_, tokenizer_, parse_special_)
                      : format_->EncodePrompt(chat, parse_special_);
  return prompt;
}

int64_t AtLeastEnough(int64_t tokens, const Prompt& prompt) {
  constexpr int64_t kMostByDefault = 8192;
  if (!prompt.constraint) return tokens;
  return std::max(tokens, std::min(2 * prompt.constraint->fewest_tokens(), kMostByDefault));
}

}  // namespace lapidary
