#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "util/chat/call_marks.h"
#include "util/chat/call_syntax.h"
#include "util/example.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

struct Chat;

struct ChatEncoding {
  bool parse_special = false;  // Control strings in the messages become control tokens.
  bool score_prompts = false;  // Every token is scored, not only the replies.
};

struct EncodedChat {
  std::vector<Example> examples;   // At least one.
  int64_t control_strings = 0;     // Those in the record that stayed text.
  int64_t unprompted_replies = 0;  // Those that do not follow the template's generation prompt.
};

struct ReasoningHabits {
  bool is_expected = false;  // The template knows of reasoning.
  bool is_allowed = false;   // Its generation prompt does not rule it out.
  // Its tags around reasoning, or empty for <think> and </think>.
  std::string open;
  std::string close;
};

// A chat template and its tokenizer: turns conversations into tokens and labels. Copies are cheap,
// and every method may be called from several threads at once.
class ChatFormat {
 public:
  // The template of the model in `folder`, or Default() if it has none.
  static ChatFormat Load(const std::filesystem::path& folder, const Tokenizer& tokenizer);
  // The Jinja template in a file.
  static ChatFormat FromFile(const std::filesystem::path& path, const Tokenizer& tokenizer);
  // For base models. Roles are plain text, which needs no control token that the model has not
  // learned. EOS ends each reply.
  static ChatFormat Default(const Tokenizer& tokenizer);

  // The same, with this object's values as the defaults of the template's variables. They become
  // part of the template, and so are saved with it. A chat's own arguments override them.
  ChatFormat WithArguments(const nlohmann::ordered_json& arguments) const;

  bool is_default() const;
  // Whether the template's source has this word.
  bool Mentions(std::string_view word) const;
  // The words such as "/no_think" that it obeys in the system's text.
  std::vector<std::string> system_switches() const;
  // Makes this the template that transformers and Load() find in `folder`.
  void Save(const std::filesystem::path& folder) const;

  // What transformers' apply_chat_template gives with the saved template.
  std::string Render(const Chat& chat, bool add_generation_prompt) const;
  // Scores each reply once, from the end of its prompt through its terminator, as it is rendered
  // when it is the newest. That takes several examples if the template rewrites earlier turns.
  // Refuses a chat of which the template drops a part. Errors do not say where the chat came from:
  // the caller adds that.
  EncodedChat Encode(const Chat& chat, const ChatEncoding& options) const;
  // The ids after which the model writes the next reply.
  std::vector<int32_t> EncodePrompt(const Chat& chat, bool parse_special = false) const;
  // Whether the text is a chat in this format, rather than one that quotes its markers.
  bool IsRenderedChat(std::string_view text) const;

  // The token that ends a plain reply.
  int32_t terminator_id() const;
  // That one first, and any other that ends a call of a tool.
  std::vector<int32_t> stop_ids() const;
  // Any tag that ends a reply before that, since the tokenizer has no control token for it.
  std::vector<std::string> stop_strings() const;
  // The tokens without which a reply cannot be read, even if they are control tokens: the marks of
  // a call, and the template's own tags around reasoning.
  std::vector<int32_t> shown_ids() const;
  std::optional<CallMarks> call_marks() const;
  CallSyntax call_syntax() const;
  ReasoningHabits reasoning() const;
  // With equal tokenizers, formats with equal fingerprints give equal examples.
  uint64_t fingerprint() const;

 private:
  class Model;
  explicit ChatFormat(std::shared_ptr<const Model> model);

  std::shared_ptr<const Model> model_;
};

}  // namespace lapidary
