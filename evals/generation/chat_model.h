#pragma once

#include <cstdint>

#include "evals/generation/generation_options.h"
#include "evals/generation/generator.h"
#include "evals/generation/reply_rules.h"
#include "evals/loaded_model.h"
#include "util/chat/chat_format.h"

namespace lapidary {

// The most tokens in a reply unless the user says, with room to reason if the template expects
// that.
int64_t DefaultReplyTokens(const ChatFormat& format);

// A loaded model that answers chats. A turn computes only what the last one did not.
class ChatModel {
 public:
  // A chat and its reply may have `capacity` tokens together.
  ChatModel(Backend& backend, DType dtype, const ModelSource& source, const Tokenizer& tokenizer,
            ChatFormat format, int64_t capacity, GenerationOptions options);

  // Drops the chat's oldest exchanges until there is room for a reply. Returns false if its last
  // message alone leaves none.
  bool MakeRoom(Chat& chat) const;
  Completion Answer(const Chat& chat, const TextSink& on_text = {});
  // Makes the next answer that of a new ChatModel, bit for bit.
  void ResetCache() { generator_.ResetCache(); }

 private:
  ChatFormat format_;
  GenerationOptions options_;
  ReplyRules rules_;
  LoadedDecoder loaded_;
  Generator generator_;
};

// The chat as training encodes it, but with only its last reply scored.
Example EncodeLastReply(Chat chat, const ChatFormat& format, bool parse_special);

// Each with the chat format's terminators among its stop tokens.
ModelConfig StoppingAfterReplies(ModelConfig config, const ChatFormat& format);
GenerationSettings ForReplies(GenerationSettings settings, const ChatFormat& format);

}  // namespace lapidary
