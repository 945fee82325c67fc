#include "evals/generation/reasoned_reply.h"

#include <algorithm>
#include <utility>

#include "evals/generation/text_stream.h"
#include "util/chat/reasoning.h"
#include "util/utf8.h"

namespace lapidary {

ReasonedReplies::ReasonedReplies(Tokenizer tokenizer, const ReasoningHabits& habits)
    : tokenizer_(std::move(tokenizer)),
      opens_{habits.open, std::string(kThinkOpen)},
      closes_{habits.close, std::string(kThinkClose)} {
  std::erase(opens_, "");
  std::erase(closes_, "");
}

std::string ReasonedReplies::Spell(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (id < tokenizer_.vocab_size()) text += tokenizer_.Spelling(id);
  }
  return text;
}

bool ReasonedReplies::Reasons(std::span<const int32_t> prompt,
                              std::span<const int32_t> reply) const {
  constexpr size_t kTagTokens = 64;
  const std::string before = Spell(prompt.last(std::min(prompt.size(), kTagTokens)));
  const std::string start = Spell(reply.first(std::min(reply.size(), kTagTokens)));
  return std::ranges::any_of(opens_, [&](const std::string& open) {
    return TrimmedEnd(before).ends_with(open) || Trimmed(start).starts_with(open);
  });
}

std::optional<std::string> ReasonedReplies::Answer(std::span<const int32_t> prompt,
                                                   const Completion& reply) const {
  const auto ids =
      std::span(reply.token_ids).first(reply.token_ids.size() - (reply.stopped ? 1 : 0));
  const std::string spelled = Spell(ids);
  for (const std::string& close : closes_) {
    const size_t found = spelled.find(close);
    if (found == std::string::npos) continue;
    TextStream stream;
    std::string answer;
    size_t to_skip = found + close.size();
    for (const int32_t id : ids) {
      const std::string piece = Spell({&id, 1});
      if (to_skip < piece.size() && !tokenizer_.IsControl(id))
        answer += stream.Append(piece.substr(to_skip));
      to_skip -= std::min(to_skip, piece.size());
    }
    return answer + stream.Finish();
  }
  if (Reasons(prompt, ids)) return std::nullopt;
  return reply.text;
}

}  // namespace lapidary
