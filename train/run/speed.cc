#include "train/run/speed.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "train/step/flops.h"
#include "util/io/file.h"

namespace lapidary {

double GuessSecondsPerToken(double peak_flops, const StepShape& shape) {
  constexpr double kUsualShareOfPeak = 0.5;
  return TrainingFlopsPerToken(shape.config, shape.seq_len, shape.lora) /
         (kUsualShareOfPeak * peak_flops * shape.rank_info.ranks);
}

double TimeSecondsPerToken(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                           int64_t batch_size, const Communicators& communicators,
                           const CommandClock& clock) {
  Context context(backend, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, communicators);
  learner.Initialize(0, pool);
  Example example;
  for (int64_t index = 0; index <= plan.shape.seq_len; ++index)
    example.input_ids.push_back(static_cast<int32_t>(index % plan.shape.config.vocab_size));
  example.labels = example.input_ids;
  const std::vector<Example> examples(batch_size, example);

  // The first pays for page faults and for loading kernels.
  constexpr int kSteps = 3;
  double fastest = std::numeric_limits<double>::infinity();
  for (int step = 0; step < kSteps; ++step) {
    const double start = clock();
    learner.Step(examples, {});
    fastest = std::min(fastest, clock() - start);
  }
  return fastest / static_cast<double>(batch_size * plan.shape.seq_len);
}

double TimeSecondsPerByte(const std::filesystem::path& folder, int64_t bytes,
                          const CommandClock& clock) {
  constexpr int64_t kMostBytes = 32 << 20;
  const std::string content(std::min(bytes, kMostBytes), 'x');
  const std::filesystem::path file = folder / "speed";
  const double start = clock();
  WriteFileAtomically(file, content);
  const double seconds = clock() - start;
  Remove(file);
  return seconds / static_cast<double>(content.size());
}

}  // namespace lapidary
