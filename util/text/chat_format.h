#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "util/text/example.h"
#include "util/text/tokenizer.h"

namespace lapidary {

struct Chat;

struct ChatOptions {
  bool parse_special = false;  // Control strings in the messages become control tokens.
  bool score_prompts = false;  // Every token is scored, not only the replies.
};

struct EncodedChat {
  Example example;
  int64_t control_strings = 0;  // Those in the record that stayed text.
};

// A chat template and its tokenizer: turns conversations into tokens and labels. Copies are cheap,
// and every method may be called from several threads at once.
class ChatFormat {
 public:
  // The template of the model in `folder`, or Default() if it has none.
  static ChatFormat Load(const std::filesystem::path& folder, const Tokenizer& tokenizer);
  // The Jinja template in a file.
  static ChatFormat FromFile(const std::filesystem::path& path, const Tokenizer& tokenizer);
  // For base models. Roles are plain text, since a model whose embeddings are frozen cannot learn
  // control tokens that it was not trained on. EOS ends each reply.
  static ChatFormat Default(const Tokenizer& tokenizer);

  bool is_default() const;
  // Makes this the template that transformers and Load() find in `folder`.
  void Save(const std::filesystem::path& folder) const;

  // What transformers' apply_chat_template gives.
  std::string Render(const Chat& chat, bool add_generation_prompt) const;
  // Scores each reply from the end of its header through its terminator. Refuses a chat of which
  // the template drops a part. Errors do not say where the chat came from: the caller adds that.
  EncodedChat Encode(const Chat& chat, const ChatOptions& options) const;
  // The ids after which the model writes the next reply.
  std::vector<int32_t> EncodePrompt(const Chat& chat, bool parse_special = false) const;

  // The token that ends a reply.
  int32_t terminator_id() const;
  // With equal tokenizers, formats with equal fingerprints give equal examples.
  uint64_t fingerprint() const;

 private:
  class Model;
  explicit ChatFormat(std::shared_ptr<const Model> model);

  std::shared_ptr<const Model> model_;
};

}  // namespace lapidary
