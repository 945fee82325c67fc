#include "train/guides/rollouts.h"

#include <algorithm>
#include <utility>

#include "backprop/objectives/policy_gradient.h"
#include "evals/generation/chat_model.h"
#include "evals/tasks/task_figures.h"
#include "train/guides/frozen_model.h"
#include "train/step/shared_work.h"
#include "util/job.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Some of a split's prompts, and how each is answered.
struct Round {
  const Dataset& data;
  std::vector<int64_t> draws;
  int64_t replies = 1;
  double temperature = 0;
  Random random{0};
};

class RolloutGuide final : public Guide {
 public:
  RolloutGuide(const GuideInputs& inputs, const ObjectiveOptions& options, Rewards rewards,
               Tokenizer tokenizer, const ChatFormat& format,
               const std::optional<ModelSource>& reference)
      : inputs_(inputs),
        rewards_(std::move(rewards)),
        tokenizer_(std::move(tokenizer)),
        replies_(options.replies.value_or(8)),
        reply_tokens_(options.reply_tokens.value_or(rewards_.DefaultReplyTokens())),
        settings_{.beta = options.beta.value_or(0),
                  .temperature = options.temperature.value_or(1)} {
    // None of the model's own settings narrows the draw, since the loss takes it as it is.
    generation_.stop_ids = inputs.config.eos_ids;
    generation_.should_stop = inputs.is_interrupted;
    generation_ = ForReplies(generation_, format);
    if (settings_.beta > 0)
      reference_ = MakeReference(inputs, reference, longest(), settings_.temperature);
  }

  std::string Describe() const override {
    std::string names;
    for (const std::string& name : rewards_.names()) names += (names.empty() ? "" : " + ") + name;
    return Format(
        "grpo, with {} replies of up to {} tokens to each prompt, temperature {:g} and beta {:g}; "
        "the reward is {}",
        replies_, reply_tokens_, settings_.temperature, settings_.beta, names);
  }
  void Shape(StepShape& shape) const override {
    shape.objective = std::make_shared<PolicyGradientLoss>(settings_);
    shape.seq_len = longest();
    shape.samples_replies = true;
  }
  int64_t examples_per_draw() const override { return replies_; }

  Lesson Prepare(const Learner& learner, int64_t step, int64_t /*steps*/,
                 const Batching& batching) override {
    const Round round = {.data = inputs_.train,
                         .draws = inputs_.train.Draws(step, batching),
                         .replies = replies_,
                         .temperature = settings_.temperature,
                         .random = Random(batching.seed).Fork("replies").Fork(step)};
    const std::optional<std::vector<Json>> groups = Play(learner, round);
    if (!groups) throw Stopped();
    Lesson lesson = {.figures = Summarize(*groups)};
    double tied = 0;
    for (size_t index = 0; index < groups->size(); ++index) {
      const std::span<const int32_t> prompt = round.data.DocumentAt(round.draws[index]).ids;
      tied += AddGroup(prompt, (*groups)[index], lesson.examples) ? 0 : 1;
    }
    lesson.figures["tied_groups"] = tied / static_cast<double>(groups->size());
    WarnIfIdle(*groups, lesson.figures);
    if (reference_)
      reference_(learner, learner.shape().dtype, learner.OwnShare(std::span(lesson.examples)));
    return lesson;
  }

  Validation Validate(const Learner& learner, int64_t stride) override {
    Round round = {.data = inputs_.validation};
    for (int64_t index = 0; index < round.data.size() / stride; ++index)
      round.draws.push_back(index * stride);
    const std::optional<std::vector<Json>> groups = Play(learner, round);
    if (!groups) return {};
    Validation validation = {.figures = Summarize(*groups)};
    if (const std::optional<AnswerKind> kind = rewards_.kind()) {
      Answers& answers = validation.answers.emplace(Answers{.kind = *kind});
      for (const Json& group : *groups) answers.predictions.push_back(group[0].at("prediction"));
    }
    return validation;
  }

 private:
  int64_t longest() const { return inputs_.longest() + reply_tokens_; }

  // Collective. For each prompt, a list of what Rewards::Judge says of its replies, with their
  // "ids" and whether they were "cut". Nothing if it is interrupted.
  std::optional<std::vector<Json>> Play(const Learner& learner, const Round& round) const {
    return MakeOnAllRanks(
        inputs_.ranks, std::ssize(round.draws),
        [&](int64_t first, int64_t end, const PredictionSink& sink) {
          const std::vector<Completion> replies = Sample(learner, round, first, end);
          for (int64_t index = first; index < end && !inputs_.is_interrupted(); ++index) {
            const auto group =
                std::span(replies).subspan((index - first) * round.replies, round.replies);
            auto verdicts = rewards_.Judge(round.data.DocumentAt(round.draws[index]), group);
            if (!verdicts) return;
            for (size_t reply = 0; reply < group.size(); ++reply)
              (*verdicts)[reply].update(
                  {{"ids", group[reply].token_ids}, {"cut", !group[reply].stopped}});
            sink(std::move(*verdicts));
          }
        });
  }

  std::vector<Completion> Sample(const Learner& learner, const Round& round, int64_t first,
                                 int64_t end) const {
    std::vector<Prompt> prompts;
    for (int64_t index = first * round.replies; index < end * round.replies; ++index) {
      const std::span<const int32_t> ids =
          round.data.DocumentAt(round.draws[index / round.replies]).ids;
      Prompt& prompt = prompts.emplace_back();
      prompt.tokens.assign(ids.begin(), ids.end());
      prompt.max_tokens = reply_tokens_;
      prompt.random = round.random.Fork(index);
    }
    Context& context = learner.context();
    const Arena::Scope scope(context.arena());
    Decoder decoder(context, learner.model(), learner.shape().ForSampling());
    GenerationSettings settings = generation_;
    settings.sampling.temperature = round.temperature;
    return Generator(decoder, tokenizer_, settings).GenerateGroups(prompts);
  }

  // Returns whether any of the replies is better than another.
  static bool AddGroup(std::span<const int32_t> prompt, const Json& group,
                       std::vector<Example>& examples) {
    std::vector<double> rewards;
    for (const Json& reply : group) rewards.push_back(reply.at("reward"));
    const std::vector<double> advantages = Advantages(rewards);
    for (size_t reply = 0; reply < group.size(); ++reply) {
      Example& example = examples.emplace_back();
      example.input_ids.assign(prompt.begin(), prompt.end());
      for (const Json& id : group[reply].at("ids")) example.input_ids.push_back(id);
      example.labels = example.input_ids;
      std::fill_n(example.labels.begin(), prompt.size(), kUnscored);
      example.guidance.merit = advantages[reply];
    }
    return std::ranges::min(rewards) < std::ranges::max(rewards);
  }

  // Means over the replies.
  WatchedFigures Summarize(const std::vector<Json>& groups) const {
    const std::vector<std::string>& names = rewards_.names();
    WatchedFigures figures;
    for (const Json& group : groups) {
      for (const Json& reply : group) {
        figures["reward"] += reply.at("reward").get<double>();
        figures["reply_tokens"] += static_cast<double>(reply.at("ids").size());
        figures["cut_replies"] += reply.at("cut") == true ? 1 : 0;
        for (size_t part = 0; part < names.size() && names.size() > 1; ++part)
          figures["reward/" + names[part]] += reply.at("parts")[part].get<double>();
      }
    }
    for (auto& [name, sum] : figures) sum /= static_cast<double>(groups.size() * groups[0].size());
    return figures;
  }

  // A model that never gets one reply right has nothing to learn from.
  void WarnIfIdle(const std::vector<Json>& groups, const WatchedFigures& figures) {
    constexpr int64_t kPatientSteps = 10;
    const auto has_right_reply = [](const Json& group) {
      return std::ranges::any_of(
          group, [](const Json& reply) { return Credit(reply.at("prediction")) == 1; });
    };
    const bool is_idle = rewards_.kind()
                             ? std::ranges::none_of(groups, has_right_reply)
                             : figures.at("tied_groups") == 1 && figures.at("reward") <= 0;
    idle_steps_ = is_idle ? idle_steps_ + 1 : 0;
    if (idle_steps_ != kPatientSteps || std::exchange(has_warned_, true)) return;
    Log("warning: for {} steps no reply has been right, so the model may never learn the task. {}",
        kPatientSteps,
        figures.at("cut_replies") > 0.5 ? Format("Most were cut off: raise --reply-tokens, or "
                                                 "first fine-tune on a few good replies")
                                        : Format("Compare less of each reply with --pattern, or "
                                                 "first fine-tune on a few good replies"));
  }

  GuideInputs inputs_;
  Rewards rewards_;
  Tokenizer tokenizer_;
  int64_t replies_;
  int64_t reply_tokens_;
  PolicyGradientLoss::Settings settings_;
  GenerationSettings generation_;
  RowSource reference_;
  int64_t idle_steps_ = 0;
  bool has_warned_ = false;
};

}  // namespace

std::unique_ptr<Guide> MakeRolloutGuide(const GuideInputs& inputs, const ObjectiveOptions& options,
                                        Rewards rewards, const Tokenizer& tokenizer,
                                        const ChatFormat& format,
                                        const std::optional<ModelSource>& reference) {
  return std::make_unique<RolloutGuide>(inputs, options, std::move(rewards), tokenizer, format,
                                        reference);
}

}  // namespace lapidary
