#include "evals/tasks/choice_task.h"

#include <algorithm>
#include <deque>
#include <memory>

#include "evals/generation/chat_model.h"
#include "evals/generation/continuation.h"
#include "util/error.h"
#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

struct EncodedQuestion {
  std::vector<Example> choices;    // Each with its prompt, which is unscored.
  std::vector<double> characters;  // Of each choice.
  size_t shared = 0;               // Positions with the same token and successor in all.
  bool is_cut = false;
};

// The harness moves the prompt's last spaces to the choice, encodes the two together, and takes for
// the choice what lies past the prompt's own count of tokens.
Example EncodeContinuation(const ChoiceQuestion& question, const std::string& choice,
                           const Tokenizer& tokenizer, bool parse_special) {
  const std::string_view prompt = TrimmedEnd(question.prompt);
  const std::vector<int32_t> context = EncodeOpening(tokenizer, prompt, parse_special);
  const std::vector<int32_t> whole =
      EncodeOpening(tokenizer, Format("{} {}", question.prompt, choice), parse_special);
  const size_t taken =
      prompt.empty() && tokenizer.bos_id() < 0 ? 0 : std::min(context.size(), whole.size());
  Require(whole.size() > taken && !context.empty(), "a choice, or the prompt, has no tokens");
  Example example = {.input_ids = context, .labels = std::vector(context.size(), kUnscored)};
  for (std::vector<int32_t>* ids : {&example.input_ids, &example.labels})
    ids->insert(ids->end(), whole.begin() + static_cast<int64_t>(taken), whole.end());
  return example;
}

Example EncodeReply(Chat chat, const std::string& choice, const ChatFormat& format,
                    bool parse_special) {
  chat.messages.push_back({{"role", "assistant"}, {"content", choice}});
  return EncodeLastReply(std::move(chat), format, parse_special);
}

EncodedQuestion Encode(const ChoiceQuestion& question, const Tokenizer& tokenizer,
                       const std::optional<ChatFormat>& format, const TaskLimits& limits) {
  EncodedQuestion encoded;
  for (const std::string& choice : question.choices) {
    Example example = format && question.chat
                          ? EncodeReply(*question.chat, choice, *format, limits.parse_special)
                          : EncodeContinuation(question, choice, tokenizer, limits.parse_special);
    const int64_t excess = std::ssize(example.input_ids) - 1 - limits.length;
    Require(excess < std::ranges::count(example.labels, kUnscored),
            "a choice is longer than {} tokens: raise --seq-len", limits.length);
    for (std::vector<int32_t>* ids : {&example.input_ids, &example.labels}) {
      const auto start = ids->begin() + (tokenizer.bos_id() >= 0 ? 1 : 0);
      ids->erase(start, start + std::max<int64_t>(excess, 0));
    }
    encoded.is_cut = encoded.is_cut || excess > 0;
    encoded.choices.push_back(std::move(example));
    encoded.characters.push_back(static_cast<double>(CountCharacters(choice)));
  }
  const Example& first = encoded.choices.front();
  int64_t common = std::ssize(first.input_ids);
  for (const auto& [input_ids, labels, answer, guidance] : encoded.choices) {
    common =
        std::min({common, std::ranges::mismatch(input_ids, first.input_ids).in1 - input_ids.begin(),
                  std::ranges::mismatch(labels, first.labels).in1 - labels.begin()});
  }
  encoded.shared = std::max<int64_t>(common - 1, 0);
  return encoded;
}

Feed FeedOf(CachedSequence& sequence, const Example& example, size_t first, size_t end) {
  return {.sequence = &sequence,
          .tokens = std::span(example.input_ids).subspan(first, end - first),
          .successors = std::span(example.labels).subspan(first + 1, end - first)};
}

// The unscored tokens that all the questions start with, such as instructions or examples.
size_t CommonOpening(std::span<const EncodedQuestion> questions) {
  const std::vector<int32_t>& first = questions[0].choices[0].input_ids;
  size_t common = first.size();
  for (const EncodedQuestion& question : questions) {
    const auto& [ids, labels, answer, guidance] = question.choices[0];
    size_t length = 0;
    while (length < std::min(common, question.shared) && ids[length] == first[length] &&
           labels[length + 1] == kUnscored) {
      ++length;
    }
    common = length;
  }
  return common;
}

// The log-likelihoods of each question's choices. The opening, each question's start and as many
// choices as then fit are alive at once.
std::vector<std::vector<double>> ScoreTogether(Decoder& decoder, const CachedSequence& opening,
                                               std::span<const EncodedQuestion> questions) {
  std::vector<CachedSequence> starts(questions.size(), opening);
  std::vector<Feed> feeds;
  feeds.reserve(questions.size());
  for (size_t index = 0; index < questions.size(); ++index)
    feeds.push_back(FeedOf(starts[index], questions[index].choices[0], opening.length(),
                           questions[index].shared));
  const std::vector<double> shared = decoder.Score(feeds);

  std::vector<std::vector<double>> scores(questions.size());
  std::deque<CachedSequence> forks;
  std::vector<size_t> owners;
  const auto flush = [&] {
    const std::vector<double> rest = decoder.Score(feeds);
    for (size_t fork = 0; fork < rest.size(); ++fork)
      scores[owners[fork]].push_back(shared[owners[fork]] + rest[fork]);
    feeds.clear();
    forks.clear();
    owners.clear();
  };
  feeds.clear();
  for (size_t index = 0; index < questions.size(); ++index) {
    for (const Example& choice : questions[index].choices) {
      feeds.push_back(FeedOf(forks.emplace_back(starts[index]), choice, questions[index].shared,
                             choice.input_ids.size() - 1));
      owners.push_back(index);
      if (1 + std::ssize(starts) + std::ssize(forks) == decoder.shape().sequences) flush();
    }
  }
  flush();
  return scores;
}

Json JudgeChoices(const ChoiceQuestion& question, const EncodedQuestion& encoded,
                  const std::vector<double>& scores) {
  std::vector<double> per_character = scores;
  for (size_t choice = 0; choice < scores.size(); ++choice)
    per_character[choice] /= encoded.characters[choice];
  const int64_t best = std::ranges::max_element(scores) - scores.begin();
  const int64_t best_normalized = std::ranges::max_element(per_character) - per_character.begin();
  return {{"prompt", question.prompt},
          {"label", question.label},
          {"answer", question.choices.at(question.label)},
          {"prediction", best},
          {"text", question.choices[best]},
          {"prediction_norm", best_normalized},
          {"correct", best == question.label},
          {"log_likelihoods", scores}};
}

}  // namespace

Task MakeChoiceTask(const std::vector<ChoiceQuestion>& questions, const Tokenizer& tokenizer,
                    const TaskLimits& limits, const std::optional<ChatFormat>& format) {
  constexpr int64_t kMostSequences = 128;
  const auto encoded = std::make_shared<std::vector<EncodedQuestion>>();
  int64_t longest = 1;
  for (const ChoiceQuestion& question : questions) {
    try {
      encoded->push_back(Encode(question, tokenizer, format, limits));
    } catch (const Error& error) {
      Fail("{}: {}", question.source, error.what());
    }
    for (const Example& choice : encoded->back().choices)
      longest = std::max(longest, std::ssize(choice.input_ids) - 1);
  }
  if (const auto cut = std::ranges::count(*encoded, true, &EncodedQuestion::is_cut); cut > 0)
    Log("{} questions lose their start, to fit {} tokens", cut, limits.length);

  const auto run = [encoded, questions, should_stop = limits.should_stop](
                       Decoder& decoder, int64_t first, int64_t end, const PredictionSink& sink) {
    CachedSequence opening;
    decoder.Score({{FeedOf(opening, encoded->front().choices[0], 0, CommonOpening(*encoded))}});
    while (first < end && !(should_stop && should_stop())) {
      int64_t count = 0;
      for (int64_t sequences = 1; first + count < end; ++count) {
        sequences += 1 + std::ssize((*encoded)[first + count].choices);
        if (count > 0 && sequences > decoder.shape().sequences) break;
      }
      for (const auto& scores :
           ScoreTogether(decoder, opening, std::span(*encoded).subspan(first, count))) {
        sink(JudgeChoices(questions[first], (*encoded)[first], scores));
        ++first;
      }
    }
  };
  return {.questions = std::ssize(questions),
          .shape = {.sequences =
                        std::max(kFewestTaskSequences, limits.Sequences(longest, kMostSequences)),
                    .length = longest},
          .run = run};
}

}  // namespace lapidary
