#pragma once

#include <filesystem>
#include <optional>

#include "util/io/file.h"
#include "util/io/temporary_folders.h"

// How a run that has not finished, or one checkpoint of any run, serves as a model.
namespace lapidary {

// Whether a run in the folder has written its result.
bool HoldsModel(const std::filesystem::path& folder);

// Throws if the folder is a run that has neither a result nor a checkpoint.
void RequireWeightsInRun(const std::filesystem::path& folder);

// The run that holds `name`, if that is a checkpoint's file.
std::optional<std::filesystem::path> RunOfCheckpoint(const std::filesystem::path& name);

// The checkpoint that `name` stands for: itself, or the newest whole one of an unfinished run.
std::optional<std::filesystem::path> ChooseCheckpoint(const std::filesystem::path& name);

// While it lives, a folder looks as the run's would if it had finished at that checkpoint.
class CheckpointModel {
 public:
  // `base_folder` is that of the model under an adapter, and otherwise empty.
  CheckpointModel(const std::filesystem::path& checkpoint,
                  const std::filesystem::path& base_folder);

  const std::filesystem::path& folder() const { return scratch_.path(); }

 private:
  ScratchFolder scratch_;
  std::optional<Descriptor> weights_;  // They have no name, so that a kill leaves only links.
};

}  // namespace lapidary
