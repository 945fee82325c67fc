#include "util/chat/chat_format.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "util/chat/chat_passages.h"
#include "util/chat/chat_preamble.h"
#include "util/chat/chat_source.h"
#include "util/chat/reasoning.h"
#include "util/chat/system_switches.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using jinja::Span;
using jinja::Text;
using Kind = ChatPart::Kind;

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

// Spells out each of `tags` that has a part in the record's text. Returns how many there were.
int64_t KeepAsText(std::span<const int32_t> tags, std::span<const ByteRange> plain,
                   const Tokenizer& tokenizer, Encoding& tokens) {
  if (tags.empty()) return 0;
  int64_t count = 0;
  Encoding kept;
  for (size_t index = 0; index < tokens.ids.size(); ++index) {
    const int32_t id = tokens.ids[index];
    const ByteRange range = tokens.ranges[index];
    const auto next = std::ranges::upper_bound(plain, range.begin, {}, &ByteRange::end);
    if (std::ranges::count(tags, id) > 0 && next != plain.end() && next->begin < range.end) {
      ++count;
      const std::string tag = tokenizer.Spelling(id);
      for (const std::string& part : {tag.substr(0, 1), tag.substr(1)}) {
        const auto ids = tokenizer.Encode(part, /*parse_special=*/false, /*continues=*/true);
        kept.ids.insert(kept.ids.end(), ids.begin(), ids.end());
      }
    } else {
      kept.ids.push_back(id);
    }
    kept.ranges.resize(kept.ids.size(), range);
  }
  tokens = std::move(kept);
  return count;
}

std::vector<int64_t> ScoredReplies(const ChatInput& input, const ChatEncoding& options) {
  std::vector<int64_t> replies;
  for (int64_t message = 0; message < input.size(); ++message) {
    if (!input.IsReply(message)) continue;
    const double weight = input.turns[message].weight;
    Require(weight == 0 || weight == 1, "the \"weight\" of message {} must be 0 or 1", message + 1);
    if (weight == 1 || options.score_prompts) replies.push_back(message);
  }
  return replies;
}

Example Label(const ChatPassage& passage, Encoding tokens, int32_t terminator, bool score_prompts) {
  const auto count_while = [&](const auto& is_before) {
    return std::ranges::partition_point(tokens.ranges, is_before) - tokens.ranges.begin();
  };
  // The first token that lies after `offset`, wholly or in part.
  const auto token_after = [&](size_t offset) {
    return count_while(
        [&](ByteRange range) { return range.end <= offset && range.begin < offset; });
  };
  std::vector<int32_t>& ids = tokens.ids;
  if (passage.lacks_terminator) ids.push_back(terminator);
  std::vector<int32_t> labels(ids.size(), kUnscored);
  const auto score = [&](int64_t first, int64_t end) {
    if (first < end) std::copy(ids.begin() + first, ids.begin() + end, labels.begin() + first);
  };
  size_t last_begin = 0;
  for (const ReplyRange& reply : passage.replies) {
    // A terminator may take in the whitespace after it.
    score(token_after(reply.begin), reply.is_terminated ? count_while([&](ByteRange range) {
            return range.begin < reply.end;
          })
                                                        : token_after(reply.end));
    last_begin = std::max(last_begin, reply.begin);
  }
  if (passage.lacks_terminator) score(token_after(last_begin), std::ssize(ids));
  if (score_prompts) score(token_after(passage.news_begin), std::ssize(ids));
  return {.input_ids = std::move(ids), .labels = std::move(labels)};
}

// Those of a chat's arguments that may change how a template frames replies. Longer ones are texts
// that it prints, and may differ in every chat.
OrderedJson Switches(const OrderedJson& arguments) {
  constexpr size_t kLongestSwitch = 32;
  OrderedJson switches;
  for (const auto& argument : arguments.items()) {
    if (argument.value().dump().size() <= kLongestSwitch)
      switches[argument.key()] = argument.value();
  }
  return switches;
}

std::string TagsAround(CallSyntax syntax) {
  if (syntax == CallSyntax::kOther) return "";
  return syntax == CallSyntax::kPython ? Format("{}{}", kPythonCallsOpen, kPythonCallsClose)
                                       : Format("{}{}", kCallOpen, kCallClose);
}

ChatTemplates WithBos(ChatTemplates templates, const Tokenizer& tokenizer) {
  templates.usual = WithBos(templates.usual, tokenizer);
  if (templates.tool_use) templates.tool_use = WithBos(*templates.tool_use, tokenizer);
  return templates;
}

}  // namespace

class ChatFormat::Model {
 public:
  using Style = std::shared_ptr<const ChatStyle>;

  Model(ChatTemplates templates, Tokenizer tokenizer)
      : templates_(WithBos(std::move(templates), tokenizer)),
        tokenizer_(std::move(tokenizer)),
        usual_(MakeStyle(false, nullptr)) {
    if (templates_.tool_use) tool_use_ = MakeStyle(true, nullptr);
  }

  const ChatTemplates& templates() const { return templates_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ChatStyle& usual() const { return *usual_; }
  const ChatStyle& with_tools() const { return tool_use_ ? *tool_use_ : *usual_; }

  const CallMarks* call_marks() const {
    if (!with_tools().has_frame()) return nullptr;
    const std::optional<CallMarks>& marks = with_tools().frame().call_marks;
    return marks ? &*marks : nullptr;
  }

  Style StyleFor(const Chat& chat) const {
    constexpr size_t kMostStyles = 256;
    const bool uses_tools = tool_use_ && !chat.tools.is_null();
    if (chat.arguments.is_null()) return uses_tools ? tool_use_ : usual_;
    Require(chat.arguments.is_object(), "the template's arguments are not an object");
    RequireTemplateArguments(chat.arguments);
    const OrderedJson switches = Switches(chat.arguments);
    const std::scoped_lock lock(mutex_);
    if (styles_.size() >= kMostStyles) styles_.clear();
    Style& style = styles_[{uses_tools, switches.dump()}];
    if (!style) style = MakeStyle(uses_tools, switches);
    return style;
  }

  // `control_strings` gets the number of those in the record's text that stay text.
  Encoding Tokenize(const ChatInput& input, const Text& text, bool parse_special,
                    int64_t* control_strings = nullptr) const {
    const auto plain = parse_special ? std::vector<ByteRange>() : PlainRanges(input, text);
    for (const auto& [begin, end] : plain) {
      if (control_strings == nullptr) break;
      *control_strings += tokenizer_.CountControlStrings(text.view().substr(begin, end - begin));
    }
    Encoding tokens = tokenizer_.EncodeExcept(text.view(), plain);
    if (const CallMarks* const marks = call_marks()) {
      const int64_t kept = KeepAsText(marks->unguarded, plain, tokenizer_, tokens);
      if (control_strings != nullptr) *control_strings += kept;
    }
    StartWithOneBos(tokens);
    return tokens;
  }

 private:
  Style MakeStyle(bool uses_tools, OrderedJson switches) const {
    const jinja::Template& chosen =
        uses_tools && templates_.tool_use ? *templates_.tool_use : templates_.usual;
    return std::make_shared<const ChatStyle>(
        ChatRenderer(chosen, tokenizer_, uses_tools, std::move(switches)), tokenizer_);
  }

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
  Style usual_;
  Style tool_use_;  // Null if the usual template serves for tools too.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<bool, std::string>, Style> styles_;  // For chats with arguments.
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

ChatFormat ChatFormat::WithArguments(const OrderedJson& arguments) const {
  if (arguments.empty()) return *this;
  ChatTemplates templates = model_->templates();
  templates.usual = WithDefaults(templates.usual, arguments);
  if (templates.tool_use) templates.tool_use = WithDefaults(*templates.tool_use, arguments);
  return ChatFormat(std::make_shared<Model>(std::move(templates), model_->tokenizer()));
}

bool ChatFormat::is_default() const {
  return model_->templates().usual.source().ends_with(DefaultChatTemplate(model_->tokenizer()));
}

bool ChatFormat::Mentions(std::string_view word) const {
  const auto& [usual, tool_use] = model_->templates();
  return usual.source().find(word) != std::string::npos ||
         (tool_use && tool_use->source().find(word) != std::string::npos);
}

std::vector<std::string> ChatFormat::system_switches() const {
  return FindSystemSwitches(model_->templates().usual);
}

void ChatFormat::Save(const std::filesystem::path& folder) const {
  SaveChatTemplates(model_->templates(), folder);
}

std::string ChatFormat::Render(const Chat& chat, bool add_generation_prompt) const {
  const ChatInput input = ReadChat(chat);
  const Model::Style style = model_->StyleFor(chat);
  return std::string(style->renderer().Render(input, input.size(), add_generation_prompt).view());
}

EncodedChat ChatFormat::Encode(const Chat& chat, const ChatEncoding& options) const {
  const Model::Style style = model_->StyleFor(chat);
  const ChatInput input = style->Fit(chat);
  const int32_t terminator = style->frame().terminator_ids[0];
  EncodedChat encoded;
  const std::vector<ChatPassage> passages =
      FindPassages(*style, input, ScoredReplies(input, options));
  for (const ChatPassage& passage : passages) {
    int64_t* const control_strings =
        &passage == &passages.back() ? &encoded.control_strings : nullptr;
    encoded.examples.push_back(Label(
        passage, model_->Tokenize(input, passage.text, options.parse_special, control_strings),
        terminator, options.score_prompts));
    encoded.unprompted_replies += passage.unprompted_replies;
  }
  return encoded;
}

std::vector<int32_t> ChatFormat::EncodePrompt(const Chat& chat, bool parse_special) const {
  const Model::Style style = model_->StyleFor(chat);
  const ChatInput input = style->Fit(chat);
  return model_->Tokenize(input, RenderPrompt(*style, input), parse_special).ids;
}

bool ChatFormat::IsRenderedChat(std::string_view text) const {
  if (!model_->usual().has_frame()) return false;
  const ReplyFrame& frame = model_->usual().frame();
  const size_t question = text.find(frame.user_header);
  if (frame.user_header.empty() || question == std::string_view::npos ||
      text.find(frame.reply_header, question) == std::string_view::npos) {
    return false;
  }
  text = Trimmed(model_->tokenizer().WithoutLeadingBos(Trimmed(text)));
  return std::ranges::any_of(frame.chat_starts,
                             [&](const std::string& start) { return text.starts_with(start); });
}

int32_t ChatFormat::terminator_id() const { return model_->usual().frame().terminator_ids[0]; }

std::vector<int32_t> ChatFormat::stop_ids() const {
  std::vector<int32_t> ids = model_->usual().frame().terminator_ids;
  if (!model_->with_tools().has_frame()) return ids;
  for (const int32_t id : model_->with_tools().frame().terminator_ids) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

std::vector<std::string> ChatFormat::stop_strings() const {
  const std::string& tag = model_->usual().frame().plain_terminator;
  return tag.empty() ? std::vector<std::string>() : std::vector{tag};
}

std::vector<int32_t> ChatFormat::shown_ids() const {
  const CallMarks* const marks = model_->call_marks();
  std::vector<int32_t> ids = marks != nullptr ? marks->ids() : std::vector<int32_t>();
  const ReasoningHabits habits = reasoning();
  const Tokenizer& tokenizer = model_->tokenizer();
  const std::string tags = habits.open + habits.close + TagsAround(call_syntax());
  for (const int32_t id : tokenizer.Encode(tags, /*parse_special=*/true)) {
    if (tokenizer.IsControl(id)) ids.push_back(id);
  }
  return ids;
}

std::optional<CallMarks> ChatFormat::call_marks() const {
  const CallMarks* const marks = model_->call_marks();
  return marks != nullptr ? std::optional(*marks) : std::nullopt;
}

CallSyntax ChatFormat::call_syntax() const {
  const ChatStyle& style = model_->with_tools();
  return style.has_frame() ? style.frame().forms.call_syntax : CallSyntax::kOther;
}

ReasoningHabits ChatFormat::reasoning() const {
  const ReplyFrame& frame = model_->usual().frame();
  const bool has_own_tags = frame.has_own_tags();
  return {.is_expected = has_own_tags || frame.forms.reasoning.key != nullptr ||
                         Mentions(kThinkOpen) || Mentions(kThinkClose),
          .is_allowed = frame.prompt_allows_reasoning,
          .open = std::string(has_own_tags ? Trimmed(frame.block_start) : ""),
          .close = std::string(has_own_tags ? Trimmed(frame.block_end) : "")};
}

uint64_t ChatFormat::fingerprint() const {
  const ChatTemplates& templates = model_->templates();
  Hasher hasher;
  // A chat has always had that BOS, whether or not the template said so.
  hasher.Add(AsFirstSpelt(WithoutAddedBos(templates.usual.source(), model_->tokenizer())));
  if (templates.tool_use) {
    hasher.Add(WithoutAddedBos(templates.tool_use->source(), model_->tokenizer()));
  }
  for (const auto& [name, spelling] : model_->tokenizer().named_tokens()) {
    hasher.Add(name).Add(spelling);
  }
  return hasher.digest();
}

}  // namespace lapidary
