#include "train/run/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "train/run/agreement.h"
#include "train/run/ruin.h"
#include "util/error.h"
#include "util/io/file_system.h"
#include "util/log.h"

namespace lapidary {
namespace {

constexpr size_t kStepsKept = 2;

std::vector<StateTensor> StateIn(CheckpointKind kind, const Learner& learner) {
  std::vector<StateTensor> state = learner.optimizer().State();
  if (kind == CheckpointKind::kBest) {
    std::erase_if(
        state, [](const StateTensor& tensor) { return !tensor.name.starts_with(kMasterPrefix); });
  }
  return state;
}

std::filesystem::path FindNewestWhole(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> files = ListCheckpoints(folder);
  std::string damage;
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    if (const std::string found = FindDamage(*file); !found.empty()) {
      damage += found + "; ";
      continue;
    }
    if (!damage.empty()) Log("warning: {}going back to {}", damage, file->filename().string());
    std::for_each(files.rbegin(), file, SetAsideDamaged);
    return *file;
  }
  Fail("{}no whole checkpoint is left: restore one, or name a new --out", damage);
}

// Collective. Only the main rank gets a file.
std::unique_ptr<AtomicFile> Stage(const Learner& learner, CheckpointKind kind,
                                  const CheckpointLabel& label,
                                  const std::filesystem::path& folder) {
  Context& context = learner.context();
  const Optimizer& optimizer = learner.optimizer();
  // Wider types come first, so this is also the order of writing.
  const std::vector<StateTensor> state = StateIn(kind, learner);
  if (!learner.shape().rank_info.is_main()) {
    for (const StateTensor& tensor : state) optimizer.Assemble(context, tensor);
    return nullptr;
  }

  CreateFolder(folder);
  for (const auto& file :
       std::vector<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (file.extension() == AtomicFile::kPartialSuffix) Remove(file);
  }
  MakeRoom(folder, CheckpointBytes(learner, kind));
  std::vector<TensorDescription> tensors;
  tensors.reserve(state.size() + 1);
  for (const StateTensor& tensor : state) {
    tensors.push_back({.name = tensor.name,
                       .dtype = Wide(tensor.value.dtype),
                       .shape = {tensor.whole_rows, tensor.value.cols}});
  }
  tensors.push_back(
      {.name = kChecksumsTensor, .dtype = DType::kI32, .shape = {std::ssize(state), 2}});
  std::map<std::string, uint64_t> checksums;
  return StageSafetensors(
      folder / CheckpointName(kind, label.step), tensors, label.ToMetadata(),
      [&](size_t index, const Matrix& host) {
        if (index == state.size()) {
          int64_t row = 0;
          for (const auto& [name, checksum] : checksums)
            std::memcpy(host.Address(row++, 0), &checksum, sizeof(checksum));
          return;
        }
        const std::string& name = state[index].name;
        context.Download(optimizer.Assemble(context, state[index]), host);
        Require<RuinError>(
            host.dtype != DType::kF32 || std::all_of(host.Row<float>(0), host.Row<float>(host.rows),
                                                     [](float x) { return std::isfinite(x); }),
            "training diverged at step {}: {} is not finite. Start again in a new --out, with a "
            "lower --lr",
            label.step, name);
        checksums[name] = label.ChecksumOf(name, host);
      });
}

}  // namespace

int64_t CheckpointBytes(const Learner& learner, CheckpointKind kind) {
  int64_t bytes = 0;
  for (const StateTensor& tensor : StateIn(kind, learner))
    bytes += BytesOf(Wide(tensor.value.dtype), tensor.whole_rows * tensor.value.cols);
  return bytes;
}

void MakeRoom(const std::filesystem::path& folder, int64_t bytes) {
  const std::vector<std::filesystem::path> files = ListCheckpoints(folder);
  for (size_t index = 0; index + 1 < files.size(); ++index) {
    const int64_t room = FileSystem::Current().FreeBytes(folder);
    if (room < 0 || room >= bytes + bytes / 16) return;  // Headers and logs take some too.
    Remove(files[index]);
  }
}

void SaveCheckpoint(const Learner& learner, CheckpointKind kind, const CheckpointLabel& label,
                    const std::filesystem::path& folder) {
  const std::unique_ptr<AtomicFile> file = Stage(learner, kind, label, folder);
  learner.ranks().OnMainRank([&] {  // Syncing gigabytes can outlast any timeout.
    file->Commit();
    std::vector<std::filesystem::path> others = ListCheckpoints(folder, kind);
    std::erase(others, folder / CheckpointName(kind, label.step));
    const size_t kept = kind == CheckpointKind::kStep ? kStepsKept - 1 : 0;
    for (size_t index = 0; index + kept < others.size(); ++index) Remove(others[index]);
  });
}

CheckpointLabel LoadCheckpoint(const Learner& learner, CheckpointKind kind,
                               const std::filesystem::path& file) {
  const SafetensorsFile checkpoint(file);
  for (const StateTensor& tensor : StateIn(kind, learner)) {
    const Matrix whole = checkpoint.Get(tensor.name, tensor.whole_rows, tensor.value.cols);
    learner.context().Upload(whole.Rows(tensor.first_row, tensor.value.rows), tensor.value);
  }
  learner.optimizer().Publish(learner.context());
  return CheckpointLabel::Of(checkpoint);
}

CheckpointLabel LoadNewestCheckpoint(const Learner& learner, const std::filesystem::path& folder) {
  std::string name;
  learner.ranks().OnMainRank([&] { name = FindNewestWhole(folder).filename(); });
  return LoadCheckpoint(learner, CheckpointKind::kStep,
                        folder / FromMainRank(learner.ranks(), name).get<std::string>());
}

void SetAsideDamaged(const std::filesystem::path& file) {
  Rename(file, file.string() + ".damaged");
}

}  // namespace lapidary
