#include "train/run/disk_plan.h"

#include "train/run/checkpoint.h"
#include "util/error.h"
#include "util/io/file_system.h"

namespace lapidary {

DiskPlan::DiskPlan(const Learner& learner, DType save_dtype, bool saves_often, bool keeps_best)
    : checkpoints(CheckpointBytes(learner, CheckpointKind::kStep) * (saves_often ? 2 : 1)) {
  const int64_t weights = CheckpointBytes(learner, CheckpointKind::kBest);
  best = keeps_best ? weights : 0;
  model = weights / SizeOf(DType::kF32) * SizeOf(save_dtype);
}

std::string DiskPlan::Describe() const {
  return Format("{} = checkpoints {} + best weights {} + model {}", FormatBytes(total()),
                FormatBytes(checkpoints), FormatBytes(best), FormatBytes(model));
}

void DiskPlan::RequireRoom(const std::filesystem::path& out,
                           const std::filesystem::path& checkpoints_folder) const {
  int64_t room = FileSystem::Current().FreeBytes(out);
  if (room < 0) return;
  for (const CheckpointKind kind : {CheckpointKind::kStep, CheckpointKind::kBest}) {
    for (const std::filesystem::path& file : ListCheckpoints(checkpoints_folder, kind))
      room += static_cast<int64_t>(std::filesystem::file_size(file));
  }
  Require(
      total() <= room,
      "the disk of --out {} has room for {}, but this run needs {}: make room, or name a folder "
      "on another disk",
      out.string(), FormatBytes(room), Describe());
}

}  // namespace lapidary
