#include "evals/generation/generator.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "evals/constraints/automaton.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/utf8.h"

namespace lapidary {

std::string TextStream::Append(std::string_view bytes) {
  if (stopped_) return "";
  held_ += bytes;
  if (held_.empty()) return "";
  size_t end = std::string::npos;
  for (const std::string& stop : stop_strings_) end = std::min(end, held_.find(stop));
  if (end != std::string::npos) {
    stopped_ = true;
    held_.resize(end);
    return Finish();
  }
  // A character's first byte has a leading one for each of its bytes.
  const size_t last = CharacterStart(held_, held_.size() - 1);
  end = last + std::countl_one(static_cast<uint8_t>(held_[last])) > held_.size() ? last
                                                                                 : held_.size();
  for (const std::string& stop : stop_strings_) {
    for (size_t at = held_.size() - std::min(held_.size(), stop.size()); at < end; ++at) {
      if (stop.starts_with(std::string_view(held_).substr(at))) end = at;
    }
  }
  return Release(end);
}

std::string TextStream::Finish() { return Release(held_.size()); }

std::string TextStream::Release(size_t bytes) {
  std::string text;
  for (std::string_view rest(held_.data(), bytes); !rest.empty();) {
    const Character character = FirstCharacter(rest);
    text += character.code_point < 0 ? "\uFFFD" : rest.substr(0, character.bytes);
    rest.remove_prefix(character.bytes);
  }
  held_.erase(0, bytes);
  return text;
}

std::string TextOfToken(int32_t id, const Tokenizer& tokenizer,
                        std::span<const int32_t> shown_ids) {
  const bool is_shown = !tokenizer.IsControl(id) || std::ranges::count(shown_ids, id) > 0;
  return is_shown ? tokenizer.Spelling(id) : "";
}

struct Generator::Job {
  Slot* slot;
  size_t index;
  const Prompt* prompt;
  int64_t max_tokens;
  Random random;
  TextStream stream;
  Completion completion;
  bool has_ended = false;
  // Only with a constraint.
  std::shared_ptr<Automaton> automaton;
  Automaton::StateId state = 0;
  bool was_hurried = false;

  int64_t room() const { return max_tokens - std::ssize(completion.token_ids); }
  bool done() const { return has_ended || room() <= 0; }
  bool may_end() const { return !automaton || automaton->MayEnd(state); }

  // Empty if every token is.
  std::vector<uint8_t> AllowedTokens(std::span<const int32_t> stop_ids) {
    if (!automaton) return {};
    was_hurried = was_hurried || automaton->Needs(state) >= room();
    std::vector<uint8_t> allowed = automaton->Allowed(state, room() - 1);
    for (const int32_t id : stop_ids) {
      if (may_end() && id >= 0 && id < std::ssize(allowed)) allowed[id] = 1;
    }
    return allowed;
  }
};

Generator::Generator(Decoder& decoder, Tokenizer tokenizer, GenerationSettings settings)
    : decoder_(decoder),
      tokenizer_(std::move(tokenizer)),
      settings_(std::move(settings)),
      slots_(decoder.shape().sequences) {}

Generator::Job Generator::Start(Slot& slot, size_t index, const Prompt& prompt) {
  const int64_t length = std::ssize(prompt.tokens);
  const int64_t capacity = decoder_.shape().length;
  Require(length <= capacity, "the prompt has {} tokens, but there is room for {}: raise --seq-len",
          length, capacity);
  // The last token is always fed, for its logits.
  const int64_t common =
      std::ranges::mismatch(slot.tokens, prompt.tokens).in1 - slot.tokens.begin();
  slot.sequence.Rewind(std::min(common, std::max<int64_t>(length - 1, 0)));
  if (slot.sequence.length() < opening_.sequence.length()) slot.sequence = opening_.sequence;
  slot.tokens = prompt.tokens;
  Job job = {.slot = &slot,
             .index = index,
             .prompt = &prompt,
             .max_tokens = std::min(prompt.max_tokens, capacity - length),
             .random = prompt.random,
             .stream = TextStream(settings_.stop_strings)};
  if (!prompt.constraint) return job;
  Require(prompt.constraint->fewest_tokens() <= job.max_tokens,
          "a valid reply may need {} tokens, but there is room for {}: raise --max-tokens",
          prompt.constraint->fewest_tokens(), job.max_tokens);
  if (!automaton_ || &automaton_->constraint() != prompt.constraint.get() || automaton_->is_full())
    automaton_ = std::make_shared<Automaton>(prompt.constraint);
  job.automaton = automaton_;
  job.state = automaton_->start();
  return job;
}

void Generator::Advance(Job& job, std::span<double> logits, const TextSink& on_text) const {
  auto& [text, token_ids, stopped, log_probability] = job.completion;
  const std::vector<uint8_t> allowed = job.AllowedTokens(settings_.stop_ids);
  std::vector<double> unspoilt;
  if (settings_.scores_replies) unspoilt.assign(logits.begin(), logits.end());
  const int32_t token = SampleToken(
      logits, settings_.sampling, job.random.Uniform(token_ids.size()), job.slot->tokens, allowed);
  if (settings_.scores_replies) log_probability += LogProbability(unspoilt, token, allowed);
  token_ids.push_back(token);
  job.slot->tokens.push_back(token);
  job.has_ended = job.may_end() && std::ranges::count(settings_.stop_ids, token) > 0;
  std::string piece = job.has_ended ? "" : TextOfToken(token, tokenizer_, settings_.shown_ids);
  if (job.automaton && !job.has_ended) {
    job.state = job.automaton->After(job.state, token);
    job.has_ended = job.automaton->MustEnd(job.state);
  }
  if ((settings_.is_reply || job.automaton) && token_ids.size() == 1 && piece.starts_with(' '))
    piece.erase(0, 1);
  piece = job.stream.Append(piece);
  job.has_ended = job.has_ended || job.stream.stopped();
  stopped = job.has_ended && !job.was_hurried;
  const Prompt& prompt = *job.prompt;
  if (prompt.extension && std::ssize(token_ids) == prompt.max_tokens) {
    job.max_tokens = std::min(prompt.max_tokens + prompt.extension(token_ids),
                              decoder_.shape().length - std::ssize(prompt.tokens));
  }
  if (job.done()) piece += job.stream.Finish();
  text += piece;
  if (on_text && !piece.empty()) on_text(piece);
}

void Generator::Step(std::vector<Job>& jobs, const TextSink& on_text) {
  std::vector<Feed> feeds;
  std::vector<std::vector<Job*>> takers;  // Of each feed's logits.
  for (Job& job : jobs) {
    if (job.done()) continue;
    auto& [sequence, tokens] = *job.slot;
    const bool follows = shares_prompts_ && job.completion.token_ids.empty() && !takers.empty() &&
                         takers.back().front()->slot->tokens == tokens;
    if (!follows) {
      feeds.push_back(
          {.sequence = &sequence, .tokens = std::span(tokens).subspan(sequence.length())});
      takers.emplace_back();
    }
    takers.back().push_back(&job);
  }
  decoder_.Logits(feeds, [&](size_t feed, std::span<double> logits) {
    for (Job* follower : std::span(takers[feed]).subspan(1)) {
      follower->slot->sequence = *feeds[feed].sequence;
      std::vector<double> copy(logits.begin(), logits.end());
      Advance(*follower, copy, on_text);
    }
    Advance(*takers[feed].front(), logits, on_text);
  });
}

void Generator::CacheOpening(std::span<const Prompt> prompts) {
  std::span<const int32_t> opening = prompts.front().tokens;
  opening = opening.first(std::min(std::ssize(opening), decoder_.shape().length));
  for (const Prompt& prompt : prompts) {
    const auto fed = std::span(prompt.tokens).first(std::max<size_t>(prompt.tokens.size(), 1) - 1);
    opening = opening.first(std::ranges::mismatch(opening, fed).in1 - opening.begin());
  }
  ResetCache();
  Slot slot = {.tokens = {opening.begin(), opening.end()}};
  const std::vector<int32_t> unscored(opening.size(), kUnscored);
  decoder_.Score({{{.sequence = &slot.sequence, .tokens = opening, .successors = unscored}}});
  slots_.assign(slots_.size(), slot);
  if (decoder_.cache().is_recurrent()) opening_ = slot;
}

std::vector<Completion> Generator::GenerateGroups(std::span<const Prompt> prompts) {
  // No slot is used twice in a wave, so no sequence has more partly filled pages than are planned.
  std::vector<Completion> completions;
  shares_prompts_ = true;
  for (int64_t waves = DivideRoundingUp(std::ssize(prompts), std::ssize(slots_)); waves > 0;
       --waves) {
    const auto wave = prompts.first(DivideRoundingUp(std::ssize(prompts), waves));
    CacheOpening(wave);
    Generate(wave, [&](size_t /*index*/, Completion completion) {
      completions.push_back(std::move(completion));
    });
    prompts = prompts.subspan(wave.size());
  }
  shares_prompts_ = false;
  ResetCache();
  return completions;
}

void Generator::Generate(std::span<const Prompt> prompts,
                         const std::function<void(size_t, Completion)>& on_done,
                         const TextSink& on_text) {
  if (!shares_prompts_ && decoder_.cache().is_recurrent()) {
    opening_ = {};
    if (prompts.size() > 1) CacheOpening(prompts);
  }
  std::vector<Slot*> idle;
  idle.reserve(slots_.size());
  for (Slot& slot : slots_) idle.push_back(&slot);
  std::vector<Job> jobs;
  std::map<size_t, Completion> waiting;  // For earlier ones to end.
  for (size_t started = 0, reported = 0; reported < prompts.size();) {
    if (settings_.should_stop && settings_.should_stop()) {
      for (Job& job : jobs) waiting[job.index] = std::move(job.completion);
      for (; reported < prompts.size(); ++reported) on_done(reported, std::move(waiting[reported]));
      return;
    }
    for (; started < prompts.size() && !idle.empty(); ++started, idle.pop_back())
      jobs.push_back(Start(*idle.back(), started, prompts[started]));

    Step(jobs, on_text);
    for (Job& job : jobs) {
      if (!job.done()) continue;
      waiting[job.index] = job.completion;
      idle.push_back(job.slot);
    }
    std::erase_if(jobs, std::mem_fn(&Job::done));
    for (; waiting.contains(reported); ++reported)
      on_done(reported, std::move(waiting.extract(reported).mapped()));
  }
}

Completion Generator::Generate(const Prompt& prompt, const TextSink& on_text) {
  Completion result;
  Generate(
      {&prompt, 1},
      [&](size_t /*index*/, Completion completion) { result = std::move(completion); }, on_text);
  return result;
}

}  // namespace lapidary
