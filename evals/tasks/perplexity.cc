#include "evals/tasks/perplexity.h"

#include <numeric>

#include "backprop/objectives/classification.h"
#include "util/error.h"

namespace lapidary {

Score ScoreBatch(Context& context, const Model& model, const Batch& batch) {
  const Arena::Scope scope(context.arena());
  const std::shared_ptr<const Objective> objective = UsualObjective(model.config());
  const std::vector<double> losses = context.Download<double>(
      objective->Losses(context, objective->Forward(context, model, batch, Keep::kNothing)));
  return {.nats = std::accumulate(losses.begin(), losses.end(), 0.0), .tokens = std::ssize(losses)};
}

Score ScoreExamples(Context& context, const Model& model, int64_t count,
                    const std::function<Example(int64_t)>& example_at, const Packing& packing) {
  Score total;
  packing.Pack(count, example_at,
               [&](const Batch& batch) { total += ScoreBatch(context, model, batch); });
  Require(std::isfinite(total.nats),
          "the model's loss is not finite: its weights are damaged or its training diverged");
  return total;
}

Score ScoreExamples(Decoder& decoder, int64_t count,
                    const std::function<Example(int64_t)>& example_at) {
  Score total;
  for (int64_t index = 0; index < count; ++index) {
    const Example example = example_at(index);
    CachedSequence sequence;
    const Feed feed = {.sequence = &sequence,
                       .tokens = {example.input_ids.begin(), example.input_ids.end() - 1},
                       .successors = std::span(example.labels).subspan(1)};
    total += {.nats = -decoder.Score({&feed, 1})[0], .tokens = CountScored(example)};
  }
  return total;
}

}  // namespace lapidary
