#include "util/text/chat_format.h"

#include <optional>

#include "util/error.h"
#include "util/hash.h"
#include "util/text/chat_input.h"
#include "util/text/chat_labels.h"
#include "util/text/chat_source.h"
#include "util/text/chat_style.h"
#include "util/text/jinja/python_string.h"

namespace lapidary {
namespace {

using jinja::Span;
using jinja::Text;
using jinja::Type;
using jinja::Value;
using Kind = ChatPart::Kind;

const Text* FindText(const Value& object, std::string_view key) {
  const Value* const found = object.is(Type::kDict) ? object.Find(key) : nullptr;
  return found != nullptr && found->is(Type::kString) ? &found->text() : nullptr;
}

void DropLeadingBos(ChatInput& input, const Tokenizer& tokenizer) {
  const Value& message = input.messages.items()[0];
  const Value* const content = message.Find("content");
  const bool has_parts = content != nullptr && content->is(Type::kList) && content->truth();
  const Value& holder = has_parts ? content->items()[0] : message;
  const std::string_view key = has_parts ? "text" : "content";
  const Text* const text = FindText(holder, key);
  if (text == nullptr) return;
  const std::string_view rest = tokenizer.WithoutLeadingBos(text->view());
  if (rest.size() == text->size()) return;
  const jinja::Origin origin = text->spans().front().origin;
  if (jinja::Strip(rest, jinja::Side::kLeft).empty()) input.parts[origin].is_owed = false;
  holder.Set(Value::String(key), Value(Text(rest, origin)));
}

// Moves the system's text into the first user's turn, as Gemma 3's template does.
void FoldSystem(ChatInput& input) {
  if (input.roles.size() < 2 || input.roles[0] != "system" || input.roles[1] != "user") return;
  const std::vector<Value>& messages = input.messages.items();
  const Text* const system = FindText(messages[0], "content");
  const Text* const user = FindText(messages[1], "content");
  if (system == nullptr || user == nullptr) return;
  const Value both(Text(*system).Append("\n\n").Append(Strip(*user, jinja::Side::kLeft)));
  messages[1].Set(Value::String("content"), both);
  input.messages = Value::Sequence({messages.begin() + 1, messages.end()});
}

std::string Describe(const ChatInput& input, const ChatPart& part) {
  if (part.kind == Kind::kTool) return "the tools";
  return Format("the {} of message {} (\"{}\")",
                part.kind == Kind::kToolCall ? "tool calls" : "content", part.message + 1,
                input.roles[part.message]);
}

void RequireNothingLost(const ChatInput& input, const Text& text) {
  std::vector<bool> is_shown(input.parts.size());
  for (const Span& span : text.spans()) is_shown[span.origin] = true;
  for (size_t i = 0; i < input.parts.size(); ++i) {
    const ChatPart& part = input.parts[i];
    if (part.is_owed && !is_shown[i]) {
      Fail(
          "the chat template leaves out {}, which the model would never see; remove that, or use "
          "--chat-template with another template, or with `default`",
          Describe(input, part));
    }
    if (part.kind == Kind::kContentWrapper && is_shown[i]) {
      Fail("the chat template cannot read {}, a list of parts; make it a string",
           Describe(input, part));
    }
  }
}

// The record's text, in which control strings stay text.
std::vector<ByteRange> PlainRanges(const ChatInput& input, const Text& text) {
  std::vector<ByteRange> ranges;
  for (const Span& span : text.spans()) {
    if (span.begin == span.end || input.parts[span.origin].kind == Kind::kKnownRole) continue;
    if (!ranges.empty() && ranges.back().end == span.begin) {
      ranges.back().end = span.end;
    } else {
      ranges.push_back({span.begin, span.end});
    }
  }
  return ranges;
}

}  // namespace

class ChatFormat::Model {
 public:
  struct Tokenized {
    ChatInput input;
    Text text;
    Encoding tokens;
    int64_t control_strings = 0;
  };

  Model(ChatTemplates templates, Tokenizer tokenizer)
      : templates_(std::move(templates)),
        tokenizer_(std::move(tokenizer)),
        usual_(templates_.usual, tokenizer_, false) {
    if (templates_.tool_use) tool_use_.emplace(*templates_.tool_use, tokenizer_, true);
  }

  const ChatTemplates& templates() const { return templates_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ChatStyle& usual() const { return usual_; }
  const ChatStyle& StyleFor(const ChatInput& input) const {
    return tool_use_ && !input.tools.is(Type::kNone) ? *tool_use_ : usual_;
  }

  // Training and prompting share this, so that they cannot drift apart.
  Tokenized Tokenize(const Chat& chat, bool add_generation_prompt, bool parse_special) const {
    Tokenized result{.input = ReadChat(chat)};
    const ChatStyle& style = StyleFor(result.input);
    DropLeadingBos(result.input, tokenizer_);
    if (!style.keeps_system()) FoldSystem(result.input);
    result.text = style.Render(result.input, add_generation_prompt);
    RequireNothingLost(result.input, result.text);
    const std::string_view text = result.text.view();
    const auto plain =
        parse_special ? std::vector<ByteRange>() : PlainRanges(result.input, result.text);
    for (const ByteRange& range : plain) {
      result.control_strings +=
          tokenizer_.CountControlStrings(text.substr(range.begin, range.end - range.begin));
    }
    result.tokens = tokenizer_.EncodeExcept(text, plain);
    StartWithOneBos(result.tokens);
    return result;
  }

 private:
  void StartWithOneBos(Encoding& tokens) const {
    const int32_t bos = tokenizer_.bos_id();
    if (bos < 0) return;
    size_t count = 0;
    while (count < tokens.ids.size() && tokens.ids[count] == bos) ++count;
    const ByteRange range = {0, count > 0 ? tokens.ranges[count - 1].end : 0};
    tokens.ids.insert(tokens.ids.erase(tokens.ids.begin(), tokens.ids.begin() + count), bos);
    tokens.ranges.insert(tokens.ranges.erase(tokens.ranges.begin(), tokens.ranges.begin() + count),
                         range);
  }

  ChatTemplates templates_;
  Tokenizer tokenizer_;
  ChatStyle usual_;
  std::optional<ChatStyle> tool_use_;
};

ChatFormat::ChatFormat(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

ChatFormat ChatFormat::Load(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  std::optional<ChatTemplates> templates = FindChatTemplates(folder);
  if (!templates) return Default(tokenizer);
  return ChatFormat(std::make_shared<Model>(std::move(*templates), tokenizer));
}

ChatFormat ChatFormat::FromFile(const std::filesystem::path& path, const Tokenizer& tokenizer) {
  return ChatFormat(std::make_shared<Model>(ChatTemplates{ReadChatTemplate(path)}, tokenizer));
}

ChatFormat ChatFormat::Default(const Tokenizer& tokenizer) {
  ChatTemplates templates{{DefaultChatTemplate(tokenizer), "the default chat template"}};
  return ChatFormat(std::make_shared<Model>(std::move(templates), tokenizer));
}

bool ChatFormat::is_default() const {
  return model_->templates().usual.source() == DefaultChatTemplate(model_->tokenizer());
}

void ChatFormat::Save(const std::filesystem::path& folder) const {
  SaveChatTemplates(model_->templates(), folder);
}

std::string ChatFormat::Render(const Chat& chat, bool add_generation_prompt) const {
  const ChatInput input = ReadChat(chat);
  return std::string(model_->StyleFor(input).Render(input, add_generation_prompt).view());
}

EncodedChat ChatFormat::Encode(const Chat& chat, const ChatOptions& options) const {
  auto [input, text, tokens, control_strings] =
      model_->Tokenize(chat, false, options.parse_special);
  std::vector<int32_t> labels = LabelReplies(input, text, model_->StyleFor(input).frame(), tokens);
  if (options.score_prompts) labels = tokens.ids;
  return {{std::move(tokens.ids), std::move(labels)}, control_strings};
}

std::vector<int32_t> ChatFormat::EncodePrompt(const Chat& chat, bool parse_special) const {
  return model_->Tokenize(chat, true, parse_special).tokens.ids;
}

int32_t ChatFormat::terminator_id() const { return model_->usual().frame().terminator_id; }

uint64_t ChatFormat::fingerprint() const {
  const ChatTemplates& templates = model_->templates();
  Hasher hasher;
  hasher.Add(templates.usual.source());
  if (templates.tool_use) hasher.Add(templates.tool_use->source());
  for (const auto& [name, spelling] : model_->tokenizer().named_tokens()) {
    hasher.Add(name).Add(spelling);
  }
  return hasher.digest();
}

}  // namespace lapidary
