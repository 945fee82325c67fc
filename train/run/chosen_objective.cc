#include "train/run/chosen_objective.h"

#include <algorithm>
#include <array>

#include "train/guides/frozen_model.h"
#include "train/guides/preferences.h"
#include "train/guides/rollouts.h"
#include "util/error.h"

namespace lapidary {
namespace {

ObjectiveKind KindFor(Replies replies) {
  if (replies == Replies::kPaired) return ObjectiveKind::kDpo;
  return replies == Replies::kJudged ? ObjectiveKind::kKto : ObjectiveKind::kSft;
}

// A hub's model by its id, and any other by a path that holds from anywhere.
std::string LastingName(const std::string& model) {
  return std::filesystem::exists(model) ? std::filesystem::absolute(model).string() : model;
}

}  // namespace

std::optional<Replies> RepliesFor(std::optional<ObjectiveKind> kind, const DataOptions& data) {
  // A verdict or a rejected reply need not be about a reply that the user has named.
  if (!kind && (data.score_prompts || !data.response_column.empty())) return Replies::kGood;
  if (!kind) return std::nullopt;
  if (kind == ObjectiveKind::kSft) return Replies::kGood;
  if (kind == ObjectiveKind::kGrpo) return Replies::kToSample;
  return kind == ObjectiveKind::kKto ? Replies::kJudged : Replies::kPaired;
}

std::optional<Replies> RepliesFor(const FinetuneOptions& options) {
  const bool is_plain =
      options.teacher.model || !options.data.label_column.empty() || options.data.score_prompts;
  const std::optional<Replies> replies = RepliesFor(options.objective.kind, options.data);
  Require<UsageError>(
      options.data.label_column.empty() || replies != Replies::kJudged,
      "--label-column trains a classifier. For kto, name the column of verdicts label");
  Require<UsageError>(!is_plain || replies.value_or(Replies::kGood) == Replies::kGood,
                      "--teacher, --label-column and --score-prompts go only with --objective sft");
  return is_plain ? Replies::kGood : replies;
}

ChosenObjective::ChosenObjective(const FinetuneOptions& options, const Corpus& corpus,
                                 const ModelSource& source, const LoraConfig& lora,
                                 ProcessGroup& ranks)
    : options_(options),
      corpus_(corpus),
      kind_(options.objective.kind.value_or(KindFor(corpus.replies()))),
      teacher_(options.teacher, ranks) {
  CheckOptions();
  if (const std::optional<std::string>& name = options.objective.reference) {
    ranks.MainRankFirst([&] { reference_ = ModelSource::Find(*name, options.base_dtype); });
  } else if (has_reference() && (!lora.present() || !source.adapter.empty())) {
    reference_ = source;
  }
}

bool ChosenObjective::has_reference() const {
  return kind_ == ObjectiveKind::kDpo || kind_ == ObjectiveKind::kKto ||
         (kind_ == ObjectiveKind::kGrpo && options_.objective.beta.value_or(0) > 0);
}

void ChosenObjective::CheckOptions() const {
  const ObjectiveOptions& given = options_.objective;
  const auto require = [&](bool holds, std::string_view rule) {
    Require<UsageError>(holds, "{}, but the objective is {}", WithOptionsSpelt(rule), Name(kind_));
  };
  require(!given.beta || kind_ != ObjectiveKind::kSft, "--beta is for preferences and rewards");
  require(!given.margin || kind_ == ObjectiveKind::kSimpo, "--margin is for simpo");
  require(!given.reference || has_reference(),
          "--reference is for dpo, kto, and grpo with a --beta above 0");
  require(kind_ == ObjectiveKind::kGrpo ||
              (given.rewards.empty() && given.reward_functions.empty() && !given.replies &&
               !given.reply_tokens && !given.temperature),
          "--reward, --replies, --reply-tokens and --temperature are for grpo");
  Require<UsageError>(
      options_.add_tokens.empty() || (!options_.teacher.model && !has_reference()),
      "a teacher or a reference would not know the tokens of --add-tokens: first fine-tune with "
      "them alone");
  Require<UsageError>(!options_.teacher.model || options_.data.label_column.empty(),
                      "--teacher is for a model that writes text, so it excludes --label-column");
  if (kind_ == ObjectiveKind::kGrpo) {
    const std::vector<std::string> rewards = ChooseRewards(given);
    Require<UsageError>(!options_.task.pattern || !options_.task.paths.empty() ||
                            std::ssize(rewards) > std::ranges::count(rewards, "json"),
                        "--pattern is for --reward match or pattern, and for --task-data");
  } else if (kind_ != ObjectiveKind::kSft) {
    const PreferenceLoss checks_beta(kind_, given.beta);
  }
}

void ChosenObjective::AddTo(Json& request) const {
  teacher_.AddTo(request);
  if (kind_ != ObjectiveKind::kSft) request["--objective"] = Name(kind_);
  if (options_.objective.reference && reference_)
    request["--reference"] = {{"fingerprint", reference_->Fingerprint()}};
  if (kind_ == ObjectiveKind::kGrpo && options_.task.pattern)
    request["--pattern"] = *options_.task.pattern;
  for (const Reward& function : options_.objective.reward_functions)
    request["the weight of the reward " + function.name] = function.weight;
}

void ChosenObjective::AddTo(RunFacts& facts) const {
  if (kind_ == ObjectiveKind::kGrpo) {
    facts.rewards = ChooseRewards(options_.objective);
    facts.pattern = options_.task.pattern.value_or("");
    return;
  }
  if (!has_reference()) return;
  facts.reference = LastingName(options_.objective.reference.value_or(options_.model));
  facts.beta = PreferenceLoss(kind_, options_.objective.beta).beta();
}

void ChosenObjective::Meet(const ModelConfig& config, const TextCodec& codec) {
  teacher_.Meet(config, codec.tokenizer);
  if (options_.objective.reference && reference_)
    CountSharedIds(config, codec.tokenizer, *reference_, "--reference");
}

std::unique_ptr<Guide> ChosenObjective::MakeGuide(const GuideInputs& inputs,
                                                  const TextCodec& codec) const {
  if (kind_ == ObjectiveKind::kSft) return teacher_.MakeGuide(inputs);
  const std::array splits = {&inputs.train, &inputs.validation};
  for (const Dataset* split : splits) {
    if (reference_) split->tokens().RequireIdsBelow(reference_->config.vocab_size, "reference");
  }
  const ObjectiveOptions& given = options_.objective;
  if (kind_ != ObjectiveKind::kGrpo)
    return MakePreferenceGuide(inputs, PreferenceLoss(kind_, given.beta, given.margin), reference_);
  Require<UsageError>(!reference_ || reference_->config.vocab_size >= inputs.config.vocab_size,
                      "the reference has fewer tokens than the model may sample");
  const Tokenizer& tokenizer = codec.tokenizer.value();
  const ChatFormat& format = codec.format.value();
  return MakeRolloutGuide(inputs, given,
                          Rewards(given, options_.task.pattern, corpus_, tokenizer, format, splits),
                          tokenizer, format, reference_);
}

}  // namespace lapidary
