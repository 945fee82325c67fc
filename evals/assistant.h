#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "evals/continuation.h"
#include "evals/generator.h"
#include "util/text/chat_format.h"

namespace lapidary {

struct Reply {
  std::string text;
  std::vector<int32_t> token_ids;  // With the terminator, if the model wrote one.
  bool stopped = false;            // Otherwise it was cut off.
};

// A loaded model that answers chats.
class Assistant {
 public:
  static constexpr int64_t kDefaultMaxTokens = 512;

  // A chat and its reply may have `capacity` tokens together.
  Assistant(Backend& backend, DType dtype, const ModelSource& source, Tokenizer tokenizer,
            ChatFormat format, int64_t capacity);

  // Drops the chat's oldest exchanges until there is room for a reply. Returns false if its last
  // message alone leaves none.
  bool MakeRoom(Chat& chat, const SamplingOptions& options) const;
  Reply Answer(const Chat& chat, const SamplingOptions& options, const TextSink& on_text = {});

 private:
  Tokenizer tokenizer_;
  ChatFormat format_;
  std::vector<int32_t> stop_ids_;
  int64_t capacity_;
  Generator generator_;
};

// The config with the chat format's terminator among its stop tokens.
ModelConfig StoppingAfterReplies(ModelConfig config, const ChatFormat& format);

}  // namespace lapidary
