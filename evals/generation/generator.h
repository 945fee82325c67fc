#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "evals/decoder.h"
#include "evals/generation/sampling.h"
#include "util/random.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

class Automaton;
class Constraint;

// Turns tokens' bytes into text that can be shown as it comes. It holds back part of a character,
// and what may be the start of a stop string. Bytes that are not UTF-8 become U+FFFD.
class TextStream {
 public:
  // The strings, none of them empty, must outlive this.
  explicit TextStream(std::span<const std::string> stop_strings = {})
      : stop_strings_(stop_strings) {}

  // Each returns the new text that is now certain. A stop string ends the text, and is left out.
  std::string Append(std::string_view bytes);
  std::string Finish();

  bool stopped() const { return stopped_; }

 private:
  std::string Release(size_t bytes);

  std::span<const std::string> stop_strings_;
  std::string held_;
  bool stopped_ = false;
};

// What a token adds to a completion's text.
std::string TextOfToken(int32_t id, const Tokenizer& tokenizer, std::span<const int32_t> shown_ids);

struct GenerationSettings {
  Sampling sampling;
  std::vector<int32_t> stop_ids;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> shown_ids;  // Control tokens that the text spells out. It lacks all others.
  // The space after a role's name is usually part of a reply's first token, and is then dropped.
  bool is_reply = false;
  bool scores_replies = false;
  // If set, it is asked before each step. Once it says yes, every completion comes back as it
  // stands.
  std::function<bool()> should_stop;
};

struct Prompt {
  std::vector<int32_t> tokens;
  int64_t max_tokens = 0;
  Random random{0};
  // If set, it is asked once, with the first max_tokens new ids, how many more there may be.
  std::function<int64_t(std::span<const int32_t>)> extension;
  // If set, the reply matches it, and is closed in time to do so. A space before it is dropped.
  std::shared_ptr<const Constraint> constraint;
};

struct Completion {
  std::string text;                // Valid UTF-8, without what stopped it.
  std::vector<int32_t> token_ids;  // With the stop token, if the model wrote one.
  bool stopped = false;            // Otherwise it ran short of room, or was abandoned.
  // With `scores_replies`: the sum over token_ids, at temperature 1 and among the allowed tokens.
  double log_probability = 0;
};

// Gets a completion's text as it comes, in whole characters.
using TextSink = std::function<void(std::string_view)>;

// Continues prompts, as many at a time as the decoder has sequences. When one ends the next takes
// its place, and keeps as much of its cache as the two have in common.
class Generator {
 public:
  Generator(Decoder& decoder, Tokenizer tokenizer, GenerationSettings settings);

  // Calls on_done(index, completion) in the prompts' order.
  void Generate(std::span<const Prompt> prompts,
                const std::function<void(size_t, Completion)>& on_done,
                const TextSink& on_text = {});
  Completion Generate(const Prompt& prompt, const TextSink& on_text = {});

  // The same for prompts that come in runs of equal ones, each of which is computed only once, as
  // is the opening that all have in common. It starts and ends with an empty cache.
  std::vector<Completion> GenerateGroups(std::span<const Prompt> prompts);

  // Empties the cache.
  void ResetCache() {
    opening_ = {};
    slots_.assign(slots_.size(), {});
  }

 private:
  struct Slot {
    CachedSequence sequence;
    std::vector<int32_t> tokens;  // Those in the cache, then those to be fed.
  };
  struct Job;

  Job Start(Slot& slot, size_t index, const Prompt& prompt);
  void Advance(Job& job, std::span<double> logits, const TextSink& on_text) const;
  // Puts into every slot the tokens that all the prompts start with.
  void CacheOpening(std::span<const Prompt> prompts);
  // Gives each unfinished job its next token.
  void Step(std::vector<Job>& jobs, const TextSink& on_text);

  Decoder& decoder_;
  Tokenizer tokenizer_;
  GenerationSettings settings_;
  std::vector<Slot> slots_;
  Slot opening_;  // For a cache that cannot be rewound to it.
  bool shares_prompts_ = false;
  std::shared_ptr<Automaton> automaton_;  // Of the last constraint, which most prompts share.
};

}  // namespace lapidary
