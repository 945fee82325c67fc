#include "train/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "util/error.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

constexpr size_t kCheckpointsKept = 2;

std::vector<std::filesystem::path> ListSteps(const std::filesystem::path& folder,
                                             std::string_view extension) {
  std::vector<std::filesystem::path> files;
  if (!std::filesystem::is_directory(folder)) return files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-") && name.ends_with(extension)) files.push_back(entry.path());
  }
  std::ranges::sort(files, {},
                    [](const auto& file) { return std::pair(file.native().size(), file); });
  return files;
}

int64_t ReadNumber(const SafetensorsFile& file, const std::string& key) {
  const auto entry = file.metadata().find(key);
  int64_t number = -1;
  if (entry != file.metadata().end()) {
    std::from_chars(entry->second.data(), entry->second.data() + entry->second.size(), number);
  }
  Require(number >= 0, "{} is not a checkpoint: it has no {}", file.path().string(), key);
  return number;
}

// Collective. Only the lead gets a file.
std::unique_ptr<AtomicFile> Stage(const Learner& learner, int64_t step,
                                  const std::filesystem::path& folder) {
  Context& context = learner.context();
  const Optimizer& optimizer = learner.optimizer();
  // Wider types come first, so this is also the order of writing.
  const std::vector<StateTensor> state = optimizer.State();
  if (!learner.shape().seat.leads()) {
    for (const StateTensor& tensor : state) optimizer.Assemble(context, tensor);
    return nullptr;
  }

  CreateFolder(folder);
  for (const auto& torn : ListSteps(folder, AtomicFile::kPartialSuffix)) {
    std::filesystem::remove(torn);
  }
  std::vector<TensorDescription> tensors;
  tensors.reserve(state.size());
  for (const StateTensor& tensor : state) {
    tensors.push_back({.name = tensor.name,
                       .dtype = Wide(tensor.value.dtype),
                       .shape = {tensor.whole_rows, tensor.value.cols}});
  }
  return StageSafetensors(
      folder / Format("step-{:08}.safetensors", step), tensors,
      {{"checkpoint_version", std::to_string(kCheckpointVersion)}, {"step", std::to_string(step)}},
      [&](size_t index, const Matrix& host) {
        context.Download(optimizer.Assemble(context, state[index]), host);
      });
}

}  // namespace

std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder) {
  return ListSteps(folder, ".safetensors");
}

void SaveCheckpoint(const Learner& learner, int64_t step, const std::filesystem::path& folder) {
  const std::unique_ptr<AtomicFile> file = Stage(learner, step, folder);
  learner.ranks().LeadOnly([&] {  // Syncing gigabytes can outlast any timeout.
    file->Commit();
    const std::vector<std::filesystem::path> files = ListCheckpoints(folder);
    for (size_t index = 0; index + kCheckpointsKept < files.size(); ++index) {
      std::filesystem::remove(files[index]);
    }
  });
}

int64_t LoadCheckpoint(const Learner& learner, const std::filesystem::path& file) {
  const SafetensorsFile checkpoint(file);
  const int64_t version = ReadNumber(checkpoint, "checkpoint_version");
  Require(version == kCheckpointVersion, "{} has format version {}: it needs a newer lapidary",
          file.string(), version);
  for (const StateTensor& tensor : learner.optimizer().State()) {
    const Matrix whole = checkpoint.Get(tensor.name, tensor.whole_rows, tensor.value.cols);
    learner.context().Upload(whole.Rows(tensor.first_row, tensor.value.rows), tensor.value);
  }
  learner.optimizer().Publish(learner.context());
  return ReadNumber(checkpoint, "step");
}

}  // namespace lapidary
