#include "evals/checkpoint_model.h"

#include <fcntl.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/checkpoint_file.h"
#include "evals/run_facts.h"
#include "ops/cpu/backend.h"
#include "util/error.h"
#include "util/log.h"
#include "util/thread_pool.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

bool IsRun(const fs::path& folder) {
  std::error_code unknown;
  return fs::exists(folder / kRunRecordFile, unknown);
}

// The most wanted comes last.
std::vector<fs::path> CheckpointsOf(const fs::path& run) {
  std::vector<fs::path> files = ListCheckpoints(run / kCheckpointsFolder, CheckpointKind::kBest);
  std::ranges::copy(ListCheckpoints(run / kCheckpointsFolder), std::back_inserter(files));
  return files;
}

std::vector<Parameter> MastersIn(const SafetensorsFile& checkpoint) {
  std::vector<Parameter> masters;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (name.starts_with(kMasterPrefix))
      masters.push_back({.name = name.substr(kMasterPrefix.size()), .value = tensor});
  }
  return masters;
}

}  // namespace

bool HoldsModel(const fs::path& folder) {
  return fs::exists(folder / kWeightsFile) || fs::exists(folder / kAdapterWeightsFile);
}

void RequireWeightsInRun(const fs::path& folder) {
  Require(!IsRun(folder) || HoldsModel(folder) || !CheckpointsOf(folder).empty(),
          "{} is a run that has saved nothing yet: repeat the command that started it",
          folder.string());
}

std::optional<fs::path> RunOfCheckpoint(const fs::path& name) {
  if (name.extension() != ".safetensors") return std::nullopt;
  const fs::path folder = fs::absolute(name).lexically_normal().parent_path();
  if (folder.filename() != kCheckpointsFolder || !IsRun(folder.parent_path())) return std::nullopt;
  return folder.parent_path();
}

std::optional<fs::path> ChooseCheckpoint(const fs::path& name) {
  if (RunOfCheckpoint(name)) {
    const std::string damage = FindDamage(name);
    Require(damage.empty(), "{}: name another checkpoint", damage);
    if (const std::string ruin = ReadRunFacts(name).ruin; !ruin.empty())
      Log("warning: {} is from a run that failed: {}", name.string(), ruin);
    return fs::absolute(name).lexically_normal();
  }
  if (!IsRun(name)) return std::nullopt;
  const std::vector<fs::path> files = CheckpointsOf(name);
  if (HoldsModel(name)) {
    const int64_t steps = files.empty() ? 0 : ReadRunFacts(name).model_steps;
    if (steps > 0 && files.back().filename() > CheckpointName(CheckpointKind::kStep, steps)) {
      Log("{} has gone on since it finished step {}, and the model from then is used. For the "
          "newest weights, name {}",
          name.string(), steps, files.back().string());
    }
    return std::nullopt;
  }
  const std::string ruin = ReadRunFacts(name).ruin;
  Require(ruin.empty(), "{} is a run that failed: {}{}", name.string(), ruin,
          files.empty() ? ""
                        : Format(". To use its weights anyway, name a file in {}",
                                 (name / kCheckpointsFolder).string()));
  RequireWeightsInRun(name);
  for (const fs::path& file : std::views::reverse(files)) {
    if (const std::string damage = FindDamage(file); !damage.empty()) {
      Log("warning: {}", damage);
      continue;
    }
    Log("{} has not finished, so its checkpoint {} is used", name.string(),
        file.filename().string());
    return fs::absolute(file).lexically_normal();
  }
  Fail("{} has not finished, and has no whole checkpoint: restore one", name.string());
}

CheckpointModel::CheckpointModel(const fs::path& checkpoint, const fs::path& base_folder) {
  const fs::path run = checkpoint.parent_path().parent_path();
  const bool is_adapter = !base_folder.empty();
  Require(is_adapter || fs::exists(run / kConfigFile),
          "{} does not describe its model yet: repeat the command that started it, for a step or "
          "more",
          run.string());
  const ModelConfig config = ReadHfConfig(is_adapter ? base_folder : run);
  const SafetensorsFile file(checkpoint);
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  Context context(*backend, DType::kF32, /*bytes=*/1 << 12);  // It only copies.
  if (is_adapter) {
    SavePeftAdapter(context, {}, config, MastersIn(file), DType::kF32, base_folder, folder());
    Remove(folder() / kAdapterConfigFile);  // The run's own takes its place.
  } else {
    SaveHfWeights(context, config, MastersIn(file), DType::kF32, folder());
  }

  const fs::path weights = folder() / (is_adapter ? kAdapterWeightsFile : kWeightsFile);
  weights_.emplace(weights, O_RDONLY);
  Remove(weights);
  fs::create_symlink(Format("/proc/self/fd/{}", weights_->get()), weights);
  for (const fs::path& part : fs::directory_iterator(run)) {
    if (part.filename() != weights.filename()) fs::create_symlink(part, folder() / part.filename());
  }
}

}  // namespace lapidary
