#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "evals/generation/generation_options.h"
#include "evals/generation/generator.h"
#include "evals/model_source.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"

namespace lapidary {

class TokenIndex;
struct CallForm;

// Applies the options that give the model tools, or hold its replies to a schema, to choices or to
// calls. It needs no weights, so their faults show before those are loaded.
class ReplyRules {
 public:
  ReplyRules(const GenerationOptions& options, const ModelSource& source, Tokenizer tokenizer,
             std::optional<ChatFormat> format);

  // Each sets the tokens and the constraint.
  Prompt ToContinue(std::vector<int32_t> tokens) const;
  Prompt ToAnswer(Chat chat) const;

 private:
  // Of the replies that `add_rule` describes, which may start with a space.
  std::shared_ptr<const Constraint> Hold(const auto& add_rule) const;
  std::shared_ptr<const Constraint> HoldToCalls(const Chat& chat, const ChatFormat& format) const;

  Tokenizer tokenizer_;
  std::optional<ChatFormat> format_;
  bool parse_special_;
  bool requires_call_;
  std::optional<int64_t> max_tokens_;
  OrderedJson tools_;
  std::shared_ptr<const TokenIndex> tokens_;
  std::shared_ptr<const Constraint> constraint_;  // To the schema or the choices.
  // By a chat's arguments and whether it ends in a result, and by those and its tools.
  mutable std::map<std::string, std::shared_ptr<const CallForm>> forms_;
  mutable std::map<std::string, std::shared_ptr<const Constraint>> calls_;
};

// A default number of new tokens, raised if the prompt's constraint needs most of them or more.
int64_t AtLeastEnough(int64_t tokens, const Prompt& prompt);

}  // namespace lapidary
